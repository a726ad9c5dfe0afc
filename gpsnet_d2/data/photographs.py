"""Reading photographs as they are really saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gpsnet_d2.errors import PhotographError

_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise PhotographError(f"the photograph {path} is missing") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise PhotographError(f"the photograph {path} is unreadable: {error}") from None


def read_photograph(
    path: str | Path, *, ignore_exif: bool = False, short_side: int | None = None
) -> np.ndarray:
    """(H, W, 3) uint8 RGB, upright unless `ignore_exif`.

    Args:
        short_side: the most that is needed. A much larger JPEG is decoded at a smaller size.
    """
    with _opened(path) as image:
        if short_side:
            image.draft(None, (short_side, short_side))
        if not ignore_exif:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def photograph_size(path: str | Path, *, ignore_exif: bool = False) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(path) as image:
        orientation = None if ignore_exif else image.getexif().get(ExifTags.Base.Orientation)
        return image.size[::-1] if orientation in _SIDEWAYS_ORIENTATIONS else image.size
