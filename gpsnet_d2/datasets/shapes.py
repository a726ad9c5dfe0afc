"""A generated data set: coloured shapes with directed, long-tailed spatial relations.

A shape's class says nothing about its relations, so only a model that sees direction does well.
"""

import tempfile
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from gpsnet_d2.files import user_cache
from gpsnet_d2.graph.graph_file import VOCABULARY_FILE, write_graphs, write_vocabulary
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.graph.vocabulary import Vocabulary

SPLIT_SIZES = {"train": 600, "val": 60, "test": 100}
WIDTH, HEIGHT = 192, 128
NEAR = 30  # pixels between two boxes, at most, for them to be related
# Corners, the angle of the first, and colour.
_SHAPES = {
    "circle": (24, 0, "tomato"),
    "square": (4, 45, "royalblue"),
    "triangle": (3, -90, "seagreen"),
    "diamond": (4, 0, "gold"),
}
VOCABULARY = Vocabulary(
    tuple(_SHAPES), ("left of", "right of", "above", "below", "inside", "around")
)


def _contains(outer: np.ndarray, inner: np.ndarray) -> bool:
    return bool((outer[:2] <= inner[:2]).all() and (outer[2:] >= inner[2:]).all())


def _gap(first: np.ndarray, second: np.ndarray) -> float:
    return float(max(*(first[:2] - second[2:]), *(second[:2] - first[2:])))


def predicate_between(subject: np.ndarray, object_: np.ndarray) -> str | None:
    """Return the predicate that the data set gives two x1, y1, x2, y2 boxes, if any."""
    if _contains(object_, subject):
        return "inside"
    if _contains(subject, object_):
        return "around"
    if _gap(subject, object_) > NEAR:
        return None
    dx, dy = (object_ - subject).reshape(2, 2).mean(axis=0)
    if abs(dy) > 1.5 * abs(dx):
        return "above" if dy > 0 else "below"
    return "left of" if dx > 0 else "right of"


def _layout(rng: np.random.Generator) -> list[np.ndarray]:
    boxes: list[np.ndarray] = []
    wanted = rng.integers(3, 7)
    for _ in range(100):
        side = rng.integers(22, 54)
        corner = rng.integers(0, (WIDTH - side, HEIGHT - side))
        box = np.concatenate([corner, corner + side]).astype(float)
        if len(boxes) < wanted and all(_gap(box, other) > 2 for other in boxes):
            boxes.append(box)
            if side >= 48 and rng.random() < 0.6:
                boxes.append(box + np.array([1, 1, -1, -1]) * (side // 3))
    return boxes


def _draw(rng: np.random.Generator, path: Path) -> SceneGraph:
    image = Image.fromarray(rng.integers(225, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8))
    boxes, outlines = _layout(rng), []
    labels = [str(rng.choice(VOCABULARY.objects)) for _ in boxes]
    for box, label in zip(boxes, labels, strict=True):
        corners, start, colour = _SHAPES[label]
        angles = np.radians(start + np.arange(corners) * 360 / corners)
        points = np.column_stack([np.cos(angles), np.sin(angles)])
        points = (points - points.min(axis=0)) / np.ptp(points, axis=0)
        outline = (box[:2] + points * (box[2:] - box[:2])).round(1).ravel().tolist()
        shade = (np.array(ImageColor.getrgb(colour)) + rng.integers(-25, 26, 3)).clip(0, 255)
        ImageDraw.Draw(image).polygon(outline, fill=tuple(shade), outline="black")
        outlines.append([outline])
    image.save(path, quality=90)
    relations = {}
    for subject, object_ in permutations(range(len(boxes)), 2):
        predicate = predicate_between(boxes[subject], boxes[object_])
        if predicate:
            relations[subject, object_] = predicate
    return SceneGraph(
        file_name=f"images/{path.name}",
        path=str(path),
        boxes=boxes,
        labels=labels,
        pairs=list(relations),
        predicates=list(relations.values()),
        width=WIDTH,
        height=HEIGHT,
        segmentations=outlines,
    )


def write_shapes(folder: Path, sizes: dict[str, int] = SPLIT_SIZES) -> None:
    """Write a graph file for each split, with its images. The same sizes give the same data."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    write_vocabulary(folder / VOCABULARY_FILE, VOCABULARY)
    for seed, (split, size) in enumerate(sizes.items()):
        rng = np.random.default_rng(seed)
        graphs = (_draw(rng, folder / "images" / f"{split}_{n:04}.jpg") for n in range(size))
        write_graphs(folder / f"{split}.jsonl", graphs)


def cached_shapes() -> Path:
    """Return the folder of the built-in copy, which is made when it is first needed."""
    cache = user_cache()
    folder = cache / "shapes-1"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            write_shapes(Path(scratch) / "shapes")
            with suppress(OSError):  # another process was first
                (Path(scratch) / "shapes").rename(folder)
    return folder
