"""Reading still images as they are really saved: any format, rotation and bit depth."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from gpsnet_d2.errors import GPSNetError, ImageError

# Pillow recognises these, but either cannot decode them or would start Ghostscript to do so.
NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# This percentage of a deep image's pixels is ignored at each end, as sensors have dead ones.
_OUTLIER_PERCENT = 0.01

# What makes the stored pixels upright, by EXIF orientation.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TO_STORED = _TO_UPRIGHT | {6: _TO_UPRIGHT[8], 8: _TO_UPRIGHT[6]}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
# Pillow's decoders raise all of these for a damaged file.
_DECODING_ERRORS = (
    OSError,
    EOFError,
    IndexError,
    KeyError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    Image.DecompressionBombError,
)

# Pillow warns at half of the size that it refuses, 179 million pixels. Phones pass that half.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# FFmpeg reads AVIF where Pillow cannot, and of the metadata only the orientation matters.
warnings.filterwarnings("ignore", "image file could not be identified because AVIF", module="PIL")
warnings.filterwarnings("ignore", "(possibly )?corrupt EXIF|Metadata Warning", module="PIL")


@dataclass
class LoadedImage:
    """A decoded image, and what its file says about it.

    Attributes:
        pixels: (H, W, 3) uint8 RGB, perhaps smaller than `size`.
        size: the width and height of the image at full resolution.
        has_more_pages: whether the file holds further pages or frames, which were not read.
    """

    pixels: np.ndarray
    size: tuple[int, int]
    has_more_pages: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray) -> "LoadedImage":
        """Wrap pixels that are at their full resolution."""
        height, width = pixels.shape[:2]
        return cls(pixels, (width, height))


def first_page_note(path: str) -> str:
    """Return what a user is told of an image that `has_more_pages`."""
    return f"{path} has several pages or frames; only the first was read"


def load_image(
    source: str | Path | bytes, *, ignore_exif: bool = False, short_side: int | None = None
) -> LoadedImage:
    """Decode a file, or a file's content. The image is upright unless `ignore_exif` is set.

    Args:
        short_side: the most that is needed. A much larger JPEG is decoded at a smaller size.
    """
    with _opened(source) as image:
        orientation = _orientation(image)
        size = _size(image, 1 if ignore_exif else orientation)
        has_more_pages = _has_more_pages(image, source)
        if short_side:
            image.draft(None, (short_side, short_side))
        image.load()
        if image.format == "TIFF":  # Pillow makes these upright as it loads them
            transpose = _TO_STORED.get(orientation) if ignore_exif else None
        else:
            transpose = None if ignore_exif else _TO_UPRIGHT.get(orientation)
        pixels = _in_colour(image if transpose is None else image.transpose(transpose))
    return LoadedImage(pixels, size, has_more_pages)


def read_image(
    path: str | Path, *, ignore_exif: bool = False, short_side: int | None = None
) -> np.ndarray:
    """Return only the (H, W, 3) uint8 RGB pixels of `load_image`."""
    return load_image(path, ignore_exif=ignore_exif, short_side=short_side).pixels


def image_size(path: str | Path | bytes, *, ignore_exif: bool = False) -> tuple[int, int]:
    """Return the width and height, from the header alone where the format allows it."""
    with _opened(path) as image:
        return _size(image, 1 if ignore_exif else _orientation(image))


def to_rgb(image: object) -> np.ndarray:
    """Return (H, W, 3) upright RGB of a file's bytes, a Pillow image or an OpenCV BGR array.

    The result for an array is a view of it.
    """
    if isinstance(image, bytes | bytearray | memoryview):
        return load_image(bytes(image)).pixels
    if isinstance(image, Image.Image):
        image.load()  # a TIFF becomes upright here, and loses its orientation tag
        transpose = _TO_UPRIGHT.get(_orientation(image))
        return _in_colour(image if transpose is None else image.transpose(transpose))
    if not isinstance(image, np.ndarray):
        raise GPSNetError(
            f"an image is a path, a file's bytes, a BGR array or a Pillow image, not {image!r:.40}"
        )
    if not (image.ndim == 3 and image.shape[2] == 3 and image.dtype == np.uint8 and image.size):
        raise GPSNetError(f"an image must be (H, W, 3) uint8, not {image.shape} {image.dtype}")
    return image[:, :, ::-1]


def to_jpeg(image: Image.Image, quality: int = 75) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def pillow_format(file: IO[bytes]) -> str | None:
    """Return the name of the format in which Pillow or pillow-heif can read a file, if any."""
    try:
        return _open_with_pillow(file).format
    except _DECODING_ERRORS:
        return None


@cache
def _register_heif() -> None:
    import pillow_heif  # here, so that other formats do not wait for its import

    pillow_heif.register_heif_opener()


def _open_with_pillow(file: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        _register_heif()
        image = Image.open(file)
    if image.format in NOT_IMAGES:
        raise UnidentifiedImageError(image.format)
    return image


@contextmanager
def _opened(source: str | Path | bytes) -> Iterator[Image.Image]:
    """Open an image, and turn every failure in the block into an error that names it."""
    name = f"of {len(source)} bytes" if isinstance(source, bytes) else source
    try:
        # Given a name, Pillow would map the file to memory, which garbles a rotated grey TIFF.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            try:
                image = _open_with_pillow(file)
            except UnidentifiedImageError:
                from gpsnet_d2.media.ffmpeg import read_still  # PyAV is slow to import

                image = read_still(file)
            yield image
    except FileNotFoundError:
        raise ImageError(f"the image {name} is missing") from None
    except _DECODING_ERRORS as error:
        raise ImageError(f"the image {name} is unreadable: {error}") from None


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8. No other tag is read, as many are malformed."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, TypeError, ValueError, struct.error):  # the pixels may still be whole
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _size(image: Image.Image, orientation: int) -> tuple[int, int]:
    width, height = image.size
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose `size` may be turned already
        width = image.tag_v2[TiffImagePlugin.IMAGEWIDTH]
        height = image.tag_v2[TiffImagePlugin.IMAGELENGTH]
    return (height, width) if orientation in _SIDEWAYS_ORIENTATIONS else (width, height)


def _has_more_pages(image: Image.Image, source: str | Path | bytes) -> bool:
    if image.format == "MPO":  # a camera's .jpg is often one, with only a preview as its second
        return not isinstance(source, bytes) and Path(source).suffix.lower() == ".mpo"
    # Photoshop's frames are the layers of the one image.
    return image.format != "PSD" and getattr(image, "is_animated", False)


def _in_colour(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to white
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Stretch (H, W) grey values, so that the darkest is black and the brightest is white.

    Files of 16 or 32 bits do not say how much of their range they use.
    """
    finite = values[np.isfinite(values)].astype(np.float64)
    black = white = 0.0
    if finite.size:
        black, white = np.percentile(finite, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    if black == white:  # a blank image has nothing to stretch
        black, white = 0, 1 if values.dtype.kind == "f" else 2**16 - 1
    shares = np.nan_to_num((values - np.float64(black)) / (white - black))
    return (255 * shares.clip(0, 1)).round().astype(np.uint8)
