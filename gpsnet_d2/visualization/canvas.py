"""Smooth boxes, arrows and tags on a Pillow image."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Pillow does not smooth lines, so they are drawn this much larger, and then reduced.
ZOOM = 2
FONT_SIZE = 15
TAG_HEIGHT = 24
MAX_LETTERS = 32
COLOURS = (
    *("#d62728", "#1f6fc4", "#22903a", "#8c4fc9", "#d96a06", "#0b8f9c"),
    *("#c93c96", "#8c564b", "#77790f", "#3f4bb5", "#b5485d", "#4d6273"),
)


@cache
def _font() -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(path, ZOOM * FONT_SIZE)


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= MAX_LETTERS else f"{text[: MAX_LETTERS - 1]}…"


def tag_size(text: str) -> np.ndarray:
    return np.array([_font().getlength(_one_line(text)) / ZOOM + 14, TAG_HEIGHT])


class Canvas:
    """Points are (2,) arrays in the finished picture's pixels."""

    def __init__(self, size: np.ndarray) -> None:
        self._image = Image.new("RGB", (ZOOM * int(size[0]), ZOOM * int(size[1])), "white")
        self._draw = ImageDraw.Draw(self._image)

    def paste(self, pixels: np.ndarray, size: np.ndarray) -> None:
        wanted = (ZOOM * int(size[0]), ZOOM * int(size[1]))
        self._image.paste(Image.fromarray(pixels).resize(wanted, Image.Resampling.BILINEAR))

    def box(self, corners: np.ndarray, colour: str) -> None:
        self._draw.rounded_rectangle((ZOOM * corners).tolist(), 3 * ZOOM, None, colour, 5)

    def tag(self, centre: np.ndarray, text: str, fill: str, ink: str = "white") -> None:
        half = tag_size(text) / 2
        corners = ZOOM * np.concatenate([centre - half, centre + half])
        self._draw.rounded_rectangle(corners.tolist(), 6 * ZOOM, fill)
        self._draw.text((ZOOM * centre).tolist(), _one_line(text), ink, _font(), "mm")

    def arrow(self, start: np.ndarray, end: np.ndarray, colour: str, head: bool = True) -> None:
        if (length := np.linalg.norm(end - start)) < 1:
            return
        along = ZOOM * (end - start) / length
        across = np.array([-along[1], along[0]])
        start, end = ZOOM * start, ZOOM * end
        base = end - min(12, length) * along * head
        for fill, width in (("white", 7), (colour, 5)):
            self._draw.line([*start, *base], fill, width)
        if head:
            wings = [*(base + 6 * across), *(base - 6 * across)]
            self._draw.polygon([*end, *wings], colour, "white")

    def finished(self) -> Image.Image:
        return self._image.reduce(ZOOM)
