"""Gathering every error in an input, so that one run reports them all."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.scene_graph import MAX_BOXES, SceneGraph

SHOWN_ERRORS = 20
MAX_COORDINATE = 1e7


@dataclass
class Problems:
    """Errors stop a command. Warnings are oddities that load, but may not be meant."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def error(self, place: object, cause: object) -> None:
        self.errors.append(f"{place}: {cause}")

    def add_errors(self, place: object, causes: Iterable[object]) -> None:
        for cause in causes:
            self.error(place, cause)

    def warn(self, place: object, cause: object) -> None:
        self.warnings.append(f"{place}: {cause}")

    def raise_errors(self) -> None:
        """Raise one error that lists the first of those gathered, if there are any."""
        if not self.errors:
            return
        lines = self.errors[:SHOWN_ERRORS]
        hidden = len(self.errors) - len(lines)
        if hidden:
            lines.append(f"... and {hidden} more; for scene graphs, `gpsnet check` lists them all")
        raise GPSNetError("\n".join(lines))


def errors_in(graph: SceneGraph) -> Iterator[str]:
    """Yield what makes a graph unusable for any purpose, whatever its image is like."""
    boxes, count = graph.boxes, len(graph.boxes)
    if count > MAX_BOXES:
        yield f"{count} objects; the limit is {MAX_BOXES} in an image"
    # Written so that NaN fails both tests.
    if count and not (abs(boxes).max() < MAX_COORDINATE and (boxes[:, 2:] >= boxes[:, :2]).all()):
        yield from _box_errors(boxes)
    if len(graph.pairs) and not 0 <= graph.pairs.min() <= graph.pairs.max() < count:
        for number, side in np.argwhere((graph.pairs < 0) | (graph.pairs >= count)):
            role = "object" if side else "subject"
            yield (
                f"relation {number} has {role} {graph.pairs[number, side]}, "
                f"but there are {count} objects, counted from 0"
            )
    if graph.relation_scores is not None and not np.isfinite(graph.relation_scores).all():
        first = np.isfinite(graph.relation_scores).argmin()
        yield f"relation {first} has no finite score; give every relation one, or none"
    if graph.object_scores is not None and np.isinf(graph.object_scores).any():
        yield f"object {np.isinf(graph.object_scores).argmax()} has a score that is not finite"


def _box_errors(boxes: np.ndarray) -> Iterator[str]:
    for number, box in enumerate(boxes):
        if not np.isfinite(box).all():
            yield f"object {number} has a box that is not finite: {box.tolist()}"
        elif abs(box).max() >= MAX_COORDINATE:
            yield f"object {number} has a box far outside any image: {box.tolist()}"
        elif (box[2:] < box[:2]).any():
            yield f"object {number} has an inverted box: x1, y1, x2, y2 = {box.tolist()}"


def only_usable(graphs: Iterable[SceneGraph], problems: Problems) -> Iterator[SceneGraph]:
    """Yield the graphs up to the first error, and at the end raise for all the errors."""
    for graph in graphs:
        problems.add_errors(graph.place, errors_in(graph))
        if not problems.errors:
            yield graph
    problems.raise_errors()
