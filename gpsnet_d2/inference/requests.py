"""From what a user hands to the predictor, to requests for one image each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.inference.given_objects import with_objects
from gpsnet_d2.media.images import to_rgb
from gpsnet_d2.media.kinds import is_video

# The file name of an image that has none.
UNNAMED = "image"


@dataclass
class Request:
    """One image to predict.

    Attributes:
        source: names the image, and holds its objects if they are given.
        content: (H, W, 3) RGB or an image file's bytes, if the file is not to be read.
        has_objects: whether to relate the objects of `source`, instead of detecting.
        has_file: whether `source.path` is a file's name.
        is_checked: whether the boxes have already passed the checks of their whole file.
    """

    source: SceneGraph
    content: np.ndarray | bytes | None = None
    has_objects: bool = False
    has_file: bool = True
    is_checked: bool = False


def make_request(image: Any, boxes: Any, labels: Any, scores: Any, size: Any) -> Request:
    """Check the arguments of `SceneGraphPredictor.__call__` for one image."""
    if isinstance(image, str | os.PathLike):
        path = os.fspath(image)
        if Path(path).is_dir() or is_video(path):
            raise GPSNetError(f"{path} holds many images: use predictor.stream(path)")
        request = Request(SceneGraph.empty(path, path))
    else:
        request = Request(SceneGraph.empty(UNNAMED, UNNAMED), has_file=False)
        if isinstance(image, bytes | bytearray | memoryview):
            request.content = bytes(image)
        elif image is not None:
            request.content = to_rgb(image)

    if size is not None:
        request.source.width, request.source.height = _checked_size(size)
    if boxes is not None:
        request.source = with_objects(request.source, boxes, labels, scores)
        request.has_objects = True
    elif labels is not None or scores is not None:
        raise GPSNetError("labels and scores need boxes")
    return request


def _checked_size(size: Any) -> tuple[int, int]:
    sides = list(size) if np.iterable(size) else []
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise GPSNetError(f"size must be (width, height) in whole pixels, not {size!r}")
    return int(sides[0]), int(sides[1])


def requests_in(path: str, every: float) -> Iterator[Request]:
    """Yield a request for an image, or one for each `every` seconds of a video."""
    if not is_video(path):
        yield Request(SceneGraph.empty(path, path))
        return
    from gpsnet_d2.media.videos import sample_frames  # PyAV is slow to import

    for frame in sample_frames(path, every):
        image_id = f"{path}#{frame.number}"
        source = SceneGraph.empty(
            path, path, image_id=image_id, frame=frame.number, time=frame.time
        )
        yield Request(source, frame.pixels())
