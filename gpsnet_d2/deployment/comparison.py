"""Checking that an exported file gives the graphs that torch gives."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from torchvision.ops import box_iou

from gpsnet_d2.datasets.shapes import write_shapes
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.inference.backend import Backend, ModelInput
from gpsnet_d2.inference.onnx_backend import run_session
from gpsnet_d2.media.images import read_image

# The best triplets of each image that are looked for in the other's whole list.
CHECKED_TRIPLETS = 10
# The least IoU of two boxes that count as the same, and the least agreement.
FP32_LIMITS = (0.8, 0.8)
INT8_LIMITS = (0.5, 0.6)


def sample_images() -> list[np.ndarray]:
    """Return (H, W, 3) RGB images of several shapes. The first is the one to trace."""
    portrait = read_image(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    wide = np.concatenate([portrait[::2, ::2], portrait[::2, ::-2]] * 2, axis=1)
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder), {"test": 1})
        shapes = read_image(next(Path(folder).glob("images/*")))
    return [portrait, wide, shapes, np.full((33, 17, 3), 255, np.uint8)]


def check_against_torch(
    session: Any, backend: Backend, images: list[np.ndarray], *, int8: bool
) -> float:
    """Return the share of torch's best triplets, by score, that the file also gives.

    It is never quite 1, because rounding reorders objects whose scores are nearly equal.
    """
    least_iou, least_agreement = INT8_LIMITS if int8 else FP32_LIMITS
    found = total = 0.0
    for pixels in images:
        item = ModelInput("a sample image", pixels, (pixels.shape[1], pixels.shape[0]))
        (expected,) = backend.predict([backend.prepare(item)])
        try:
            actual = run_session(session, pixels)
        except Exception as error:  # ONNX Runtime's kinds share no other base
            raise GPSNetError(f"the exported model fails, so it was not kept: {error}") from None
        if pixels.min() == pixels.max():  # a blank image's scores all tie, so it only has to run
            continue
        for first, second in ((expected, actual), (actual, expected)):
            assert first.relation_scores is not None
            scores = first.relation_scores[:CHECKED_TRIPLETS]
            found += _matched_scores(first, second, least_iou).sum()
            total += scores.sum()
    agreement = float(found / total) if total else 1.0
    if agreement < least_agreement:
        raise GPSNetError(
            f"the exported model agrees with torch on only {agreement:.0%} of the best triplets, "
            "so it was not kept"
        )
    return agreement


def _matched_scores(first: ModelOutput, second: ModelOutput, least_iou: float) -> np.ndarray:
    """Return, for each of `first`'s best triplets, the part of its score that `second` gives it."""
    assert first.relation_scores is not None and second.relation_scores is not None
    overlaps = box_iou(torch.from_numpy(first.boxes), torch.from_numpy(second.boxes)).numpy()
    is_same_object = (overlaps >= least_iou) & (first.classes[:, None] == second.classes)
    pairs = first.pairs[:CHECKED_TRIPLETS]
    is_same = first.predicates[:CHECKED_TRIPLETS, None] == second.predicates
    for end in (0, 1):
        is_same &= is_same_object[np.ix_(pairs[:, end], second.pairs[:, end])]
    theirs = (is_same * second.relation_scores).max(axis=1, initial=0)
    return np.minimum(theirs, first.relation_scores[:CHECKED_TRIPLETS])
