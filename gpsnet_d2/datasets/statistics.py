"""What training counts in a data set: the frequencies and layouts of the priors."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

import numpy as np

from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.graph.vocabulary import Vocabulary, mirror_numbers
from gpsnet_d2.media.images import image_size

NUM_FOLDS = 10
# Of one image, so that crowded ones do not fill the memory.
MAX_UNRELATED_PAIRS = 256


def fold_of(path: str) -> int:
    """Return the part of the training set that holds an image, the same on every machine."""
    return zlib.crc32(PurePath(path).name.encode(errors="replace")) % NUM_FOLDS


def count_pairs(graphs: Sequence[SceneGraph], vocabulary: Vocabulary) -> np.ndarray:
    """Return (M, 5) rows of fold, subject class, object class, predicate and count.

    Background, the predicate after the last, counts a class pair's overlapping boxes.
    """
    background = len(vocabulary.predicates)
    shape = (NUM_FOLDS, len(vocabulary.objects), len(vocabulary.objects), background + 1)
    cells = [np.empty(0, np.int64)]
    for graph in graphs:
        classes, boxes = vocabulary.object_index.numbers(graph.labels), graph.boxes
        starts = np.maximum(boxes[:, None, :2], boxes[:, :2])
        overlaps = (np.minimum(boxes[:, None, 2:], boxes[:, 2:]) > starts).all(axis=2)
        np.fill_diagonal(overlaps, False)
        pairs = np.concatenate([graph.pairs, np.argwhere(overlaps)])
        predicates = np.full(len(pairs), background)
        predicates[: len(graph.pairs)] = vocabulary.predicate_index.numbers(graph.predicates)
        index = (np.full(len(pairs), fold_of(graph.path)), *classes[pairs].T, predicates)
        cells.append(np.ravel_multi_index(index, shape))
    distinct, counts = np.unique(np.concatenate(cells), return_counts=True)
    return np.column_stack([*np.unravel_index(distinct, shape), counts])


def layout_size(path: str, boxes: np.ndarray, ignore_exif: bool = False) -> tuple[int, int]:
    """Return an image's width and height; without the file, the extent of its (N, 4) boxes."""
    if Path(path).is_file():
        return image_size(path, ignore_exif=ignore_exif)
    width, height = np.ceil(boxes[:, 2:].max(axis=0, initial=1))
    return int(width), int(height)


def gather_layouts(
    graphs: Sequence[SceneGraph], vocabulary: Vocabulary, symmetric: Collection[str] = ()
) -> list[np.ndarray]:
    """Return the boxes, classes, pairs and predicates of `Layouts`.

    Args:
        symmetric: names that the user knows to stay true in a mirror image.
    """
    background = len(vocabulary.predicates)
    rng = np.random.default_rng(0)
    boxes, classes, pairs, predicates = [], [], [], []
    num_boxes = 0
    for graph in graphs:
        width, height = graph.width, graph.height
        if not (width and height):
            width, height = layout_size(graph.path, graph.boxes, graph.ignore_exif)
        boxes.append((graph.boxes / [width, height, width, height]).astype(np.float32))
        classes.append(vocabulary.object_index.numbers(graph.labels))

        is_unrelated = ~np.eye(len(graph.boxes), dtype=bool)
        is_unrelated[tuple(graph.pairs.T)] = False
        unrelated = rng.permutation(np.argwhere(is_unrelated))[:MAX_UNRELATED_PAIRS]
        pairs.append(np.concatenate([graph.pairs, unrelated]) + num_boxes)
        predicates.append(vocabulary.predicate_index.numbers(graph.predicates))
        predicates.append(np.full(len(unrelated), background))
        num_boxes += len(graph.boxes)

    mirrored_classes = mirror_numbers(vocabulary.objects, symmetric)
    mirrored_predicates = np.append(mirror_numbers(vocabulary.predicates, symmetric), background)
    return [
        np.concatenate(boxes),
        _beside_mirrored(np.concatenate(classes), mirrored_classes),
        np.concatenate(pairs),
        _beside_mirrored(np.concatenate(predicates), mirrored_predicates),
    ]


def _beside_mirrored(numbers: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Return (N, 2): each of (N,) numbers, and what it becomes in a mirror image."""
    return np.column_stack([numbers, mirrored[numbers]])
