"""What training counts in a data set: the frequency prior and the repeat factors."""

import zlib
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from gpsnet_d2.structures.scene_graph import SceneGraph
from gpsnet_d2.structures.vocabulary import Vocabulary

NUM_FOLDS = 10


def fold_of(path: str) -> int:
    """The part of the training set that holds a photograph, the same on every machine."""
    return zlib.crc32(PurePath(path).name.encode(errors="replace")) % NUM_FOLDS


def count_pairs(graphs: Sequence[SceneGraph], vocabulary: Vocabulary) -> np.ndarray:
    """(M, 5) rows of fold, subject class, object class, predicate and count.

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


def repeat_factors(predicates: Sequence[set[int]], threshold: float) -> list[float]:
    """How often to show each photograph in an epoch, given its predicates (Gupta et al. 2019).

    A predicate that a share f of the photographs has asks for sqrt(threshold / f) showings.
    """
    counts = np.bincount([number for own in predicates for number in own])
    wanted = np.sqrt(threshold * len(predicates) / np.maximum(counts, 1))
    return [max([1.0, *(float(wanted[number]) for number in own)]) for own in predicates]
