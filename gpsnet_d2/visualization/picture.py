"""A photograph with its labelled boxes and arrows, beside the list of its triplets."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpsnet_d2.structures.scene_graph import SceneGraph

LONG_SIDE = 900
LINE_HEIGHT = 24
_COLOURS = (
    *("#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#e6710a"),
    *("#0e9aa7", "#c2489b", "#8c564b", "#7d7f12", "#555555"),
)


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 15)


def _tag(
    draw: ImageDraw.ImageDraw, corner: np.ndarray, text: str, colour: str, limit: np.ndarray
) -> None:
    size = np.array([_font().getlength(text) + 8, LINE_HEIGHT - 4])
    corner = np.minimum(corner, limit - size).clip(min=0)
    draw.rounded_rectangle([*corner, *(corner + size)], 3, fill=colour)
    draw.text((corner[0] + 4, corner[1] + 1), text, "white", _font())


def _arrow(draw: ImageDraw.ImageDraw, start: np.ndarray, end: np.ndarray, colour: str) -> None:
    if (length := np.linalg.norm(end - start)) < 1:
        return
    along = (end - start) / length
    across = np.array([-along[1], along[0]])
    start, end = start + 4 * across, end + 4 * across  # so that opposite arrows do not coincide
    base = end - 16 * along
    for fill, width in (("white", 5), (colour, 3)):
        draw.line([*start, *base], fill, width)
    draw.polygon([*end, *(base + 7 * across), *(base - 7 * across)], colour, "white")


def draw_graph(photograph: np.ndarray, graph: SceneGraph, max_triplets: int = 30) -> Image.Image:
    """Draw the first `max_triplets` relations on an (H, W, 3) RGB photograph.

    Of a prediction, only the objects in those relations are drawn.
    """
    scale = LONG_SIDE / max(photograph.shape[:2])
    size = np.maximum(np.array(photograph.shape[1::-1]) * scale, 1).round().astype(int)
    pairs = graph.pairs[:max_triplets]
    shown = range(len(graph.boxes)) if graph.object_scores is None else np.unique(pairs).tolist()
    names = {row: f"{graph.labels[row]} {number}" for number, row in enumerate(shown, 1)}
    colours = {row: _COLOURS[number % len(_COLOURS)] for number, row in enumerate(shown)}
    lines = [
        [(names[s], colours[s]), (f"  {predicate}  ", "black"), (names[o], colours[o])]
        for (s, o), predicate in zip(pairs.tolist(), graph.predicates, strict=False)
    ]
    if hidden := len(graph.pairs) - len(pairs):
        lines.append([(f"and {hidden} more", "grey")])
    list_width = max((sum(_font().getlength(t) for t, _ in line) for line in lines), default=0)
    height = max(size[1], LINE_HEIGHT * (len(lines) + 1))
    picture = Image.new("RGB", (size[0] + min(int(list_width), LONG_SIDE) + 32, height), "white")
    picture.paste(Image.fromarray(photograph).resize((size[0], size[1])))

    draw = ImageDraw.Draw(picture)
    boxes = (graph.boxes * scale).clip(0, np.tile(size - 1, 2))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    for row in shown:
        draw.rectangle(boxes[row].tolist(), outline=colours[row], width=3)
    for subject, object_ in dict.fromkeys(map(tuple, pairs.tolist())):
        _arrow(draw, centres[subject], centres[object_], colours[subject])
    for row in shown:
        _tag(draw, boxes[row, :2], names[row], colours[row], size)
    for number, line in enumerate(lines):
        x = size[0] + 16.0
        for text, colour in line:
            draw.text((x, 12 + number * LINE_HEIGHT), text, colour, _font())
            x += _font().getlength(text)
    return picture
