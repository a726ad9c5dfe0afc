"""An image with its labelled boxes and arrows, beside its graph."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from gpsnet_d2.graph.highlights import confident_objects, highlights
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.media.images import to_jpeg
from gpsnet_d2.visualization.canvas import Canvas, tag_size
from gpsnet_d2.visualization.placement import place
from gpsnet_d2.visualization.styles import object_colours, object_names

LONG_SIDE = 800
JPEG_QUALITY = 88
PADDING = 28
MAX_TRUE_TRIPLETS = 30
# The image may grow by this much, to stand as tall as the diagram.
MAX_GROWTH = 1.3
# Between an arrow's tip and the tag that it points at.
TIP_GAP = 2
GREY = "#59616b"
PALE = "#eef0f3"


class Tag(NamedTuple):
    text: str
    fill: str
    ink: str = "white"


class Diagram:
    """The graph as tags and arrows. A predicate is a node too, between its subject and object.

    Attributes:
        extent: (2,) width and height.
    """

    def __init__(self, graph: SceneGraph, object_tags: dict[int, Tag], if_empty: str) -> None:
        related = list(dict.fromkeys(graph.pairs.flatten().tolist()))
        self._object_count = len(related)
        self._tags = [object_tags[row] for row in related]
        self._edges = []
        for (subject, object_), predicate in zip(graph.pairs, graph.predicates, strict=True):
            node = len(self._tags)
            self._tags.append(Tag(predicate, PALE, "black"))
            self._edges += [(related.index(subject), node), (node, related.index(object_))]
        if not self._tags:
            self._tags.append(Tag(if_empty, "white", GREY))

        self._sizes = np.array([tag_size(tag.text) for tag in self._tags])
        self._centres = place(self._sizes, self._edges) if self._edges else self._sizes / 2
        self.extent = (self._centres + self._sizes / 2).max(axis=0)

    def draw(self, canvas: Canvas, corner: np.ndarray) -> None:
        centres = self._centres + corner
        for start, end in self._edges:
            tip = _arrow_tip(centres[start], centres[end], self._sizes[end])
            canvas.arrow(centres[start], tip, GREY, head=end < self._object_count, halo=False)
        for centre, tag in zip(centres, self._tags, strict=True):
            canvas.tag(centre, *tag)


def draw_graph(image: np.ndarray, graph: SceneGraph) -> Image.Image:
    """Draw what is confident in a prediction, or a ground-truth graph, on (H, W, 3) RGB pixels.

    The image may be a reduced copy, if the graph states its size. Threads may call this at once.
    """
    is_ground_truth = graph.relation_scores is None and graph.object_scores is None
    shown = highlights(graph, MAX_TRUE_TRIPLETS) if is_ground_truth else highlights(graph)
    rows = list(dict.fromkeys([*shown.pairs.flatten().tolist(), *confident_objects(graph)]))
    names = object_names(graph, rows)
    colours = object_colours(rows, shown.pairs)
    tags = {row: Tag(names[row], colours[row]) for row in rows}
    diagram = Diagram(shown, tags, "no relations" if is_ground_truth else "no confident relations")
    panel_width, panel_height = diagram.extent + 2 * PADDING

    original = np.array([graph.width or image.shape[1], graph.height or image.shape[0]])
    scale = LONG_SIDE / original.max()
    scale *= np.clip(panel_height / (scale * original[1]), 1, MAX_GROWTH)
    size = np.maximum(original * scale, 1).round()
    height = max(size[1], panel_height)

    canvas = Canvas(np.array([size[0] + panel_width, height]))
    canvas.paste(image, size)
    boxes = (graph.boxes * scale).clip(0, np.tile(size - 1, 2))
    _annotate(canvas, size, boxes, shown.pairs, tags)
    diagram.draw(canvas, np.array([size[0] + PADDING, (height - diagram.extent[1]) / 2]))
    left_out = len(graph.pairs) - len(shown.pairs)
    if is_ground_truth and left_out:
        foot = np.array([size[0] + panel_width / 2, height - PADDING / 2])
        canvas.tag(foot, f"and {left_out} more", "white", GREY)
    return canvas.image


def draw_picture(image: np.ndarray, graph: SceneGraph) -> bytes:
    """Return the picture of `draw_graph` as a JPEG."""
    return to_jpeg(draw_graph(image, graph), JPEG_QUALITY)


def _annotate(
    canvas: Canvas, size: np.ndarray, boxes: np.ndarray, pairs: np.ndarray, tags: dict[int, Tag]
) -> None:
    """Draw boxes, their tags, and arrows from tag to tag: nested boxes often share a centre."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    centres: dict[int, np.ndarray] = {}
    taken = np.empty((0, 4))
    for row in sorted(tags, key=lambda row: areas[row]):
        canvas.box(boxes[row], tags[row].fill)
        extent = tag_size(tags[row].text)
        centres[row] = _free_spot(boxes[row], extent, size, taken)
        taken = np.vstack([taken, [*centres[row], *extent]])
    for subject, object_ in pairs.tolist():
        tip = _arrow_tip(centres[subject], centres[object_], tag_size(tags[object_].text))
        canvas.arrow(centres[subject], tip, tags[subject].fill)
    for row, centre in centres.items():
        canvas.tag(centre, *tags[row])


def _free_spot(
    box: np.ndarray, extent: np.ndarray, image_size: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """Return the centre of a tag on the edge of its box, as clear of other tags as can be.

    Args:
        extent: (2,) the tag's width and height.
        taken: (T, 4) the centre, width and height of each earlier tag.
    """
    x1, y1, x2, y2 = box
    half_width, half_height = extent / 2
    is_roomy = (box[2:] - box[:2] > 2 * extent + 40).all()
    if is_roomy:
        heights = [y1 + half_height, y2 - half_height]
    else:
        heights = [y1 - half_height, y2 + half_height, (y1 + y2) / 2]
    across = [(x1 + x2) / 2, x1 + half_width, x2 - half_width]
    spots = np.array([(x, y) for y in heights for x in across])
    spots = np.maximum(np.minimum(spots, image_size - extent / 2), extent / 2)

    costs = 200.0 * np.arange(len(spots))  # the earlier spots are the better ones
    overlaps = (extent + taken[:, 2:]) / 2 - abs(spots[:, None] - taken[:, :2])
    # Covering a tag is bad, and leaving no room for an arrow between them less so.
    for room, weight in ((0, 20), (36, 1)):
        costs += weight * (overlaps + room).clip(min=0).prod(axis=2).sum(axis=1)
    return spots[costs.argmin()]


def _arrow_tip(start: np.ndarray, centre: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Return where an arrow from `start` ends, just short of the tag with this centre and size."""
    offset = start - centre
    half_sizes_away = (abs(offset) / (extent / 2 + TIP_GAP)).max()
    return centre + offset / max(half_sizes_away, 1)
