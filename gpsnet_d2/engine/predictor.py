"""Photograph in, scene graph out."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from gpsnet_d2.config import apply_overrides
from gpsnet_d2.data.photographs import photograph_size, read_photograph
from gpsnet_d2.engine.checkpoint import SceneGraphCheckpointer, config_from_checkpoint
from gpsnet_d2.errors import GPSNetError, PhotographError
from gpsnet_d2.structures.catalog import to_scene_graph, vocabulary_from_config
from gpsnet_d2.structures.problems import faults_of
from gpsnet_d2.structures.scene_graph import SceneGraph


class SceneGraphPredictor:
    """Predicts with a checkpoint alone.

    Args:
        overrides: config KEY, VALUE pairs, such as `["TEST.TAIL_TAU", 0.5]`.
    """

    def __init__(self, weights: str | Path | None = None, overrides: Sequence[Any] = ()) -> None:
        if weights is None:
            raise GPSNetError("no trained model ships yet: give the path of a checkpoint")
        self.cfg = cfg = config_from_checkpoint(weights)
        if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            cfg.MODEL.META_ARCHITECTURE = "SceneGraphRCNN"  # the same weights; takes given boxes
        apply_overrides(cfg, overrides)
        self.vocabulary = vocabulary_from_config(cfg)
        self.model = build_model(cfg).eval()
        SceneGraphCheckpointer(self.model).load(cfg.MODEL.WEIGHTS)
        self.resize = T.ResizeShortestEdge([cfg.INPUT.MIN_SIZE_TEST] * 2, cfg.INPUT.MAX_SIZE_TEST)

    def __call__(
        self,
        image: str | Path | np.ndarray,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
    ) -> SceneGraph:
        """
        Args:
            image: a path, or an (H, W, 3) uint8 BGR array.
            boxes: (N, 4) x1, y1, x2, y2, to relate instead of detecting.
            labels: the boxes' class names. The model labels those without one.
        """
        name = "image" if isinstance(image, np.ndarray) else str(image)
        source = SceneGraph(name, name, [], [], [], [])
        if boxes is not None:
            corners = np.array(boxes.cpu().numpy() if torch.is_tensor(boxes) else boxes, np.float64)
            if corners.size and (corners.ndim != 2 or corners.shape[1] != 4):
                raise GPSNetError(f"boxes must be (N, 4), not {corners.shape}")
            names = [None] * len(corners) if labels is None else list(labels)
            if len(names) != len(corners):
                raise GPSNetError(f"{len(corners)} boxes, but {len(names)} labels")
            source = replace(source, boxes=corners, labels=names)
        elif labels is not None:
            raise GPSNetError("labels need boxes")
        pixels = image if isinstance(image, np.ndarray) else None
        return self.predict(source, given=boxes is not None, bgr=pixels)

    def predict(self, source: SceneGraph, given: bool, bgr: np.ndarray | None = None) -> SceneGraph:
        """The graph of the photograph that `source` names. If `given`, among its objects."""
        item = self._model_input(source, bgr)
        if given:
            if fault := next(self.faults_of_given(source), None):
                raise GPSNetError(f"{source.file_name}: {fault}")
            objects = item["given_objects"] = Instances(
                (item["height"], item["width"]),
                pred_boxes=Boxes(torch.tensor(source.boxes)),
                pred_classes=torch.from_numpy(self.vocabulary.object_index.numbers(source.labels)),
            )
            if source.object_scores is not None:
                objects.scores = torch.tensor(source.object_scores).float()
        with torch.no_grad():
            graph = to_scene_graph(self.model([item])[0]["instances"], self.vocabulary, source)
        if given:  # the given values, not their float32 copies
            graph.boxes = source.boxes
            if (scores := source.object_scores) is not None and graph.object_scores is not None:
                graph.object_scores = np.where(np.isnan(scores), graph.object_scores, scores)
        return graph

    def faults_of_given(self, source: SceneGraph) -> Iterator[str]:
        yield from faults_of(source)
        if source.object_scores is not None and (source.object_scores < 0).any():
            yield "a score is negative; scores are multiplied, so they must be probabilities"
        for label in self.vocabulary.object_index.unknown(source.labels):
            nearest = difflib.get_close_matches(label, self.vocabulary.objects, cutoff=0)
            yield f"the model has no label {label!r}; the nearest are {nearest}"

    def _model_input(self, source: SceneGraph, bgr: np.ndarray | None) -> dict[str, Any]:
        if bgr is None:
            path, ignore_exif, needed = (
                source.path,
                source.ignore_exif,
                self.cfg.INPUT.MIN_SIZE_TEST,
            )
            width, height = photograph_size(path, ignore_exif=ignore_exif)
            pixels, order = read_photograph(path, ignore_exif=ignore_exif, short_side=needed), "RGB"
        elif bgr.ndim == 3 and bgr.shape[2] == 3 and bgr.dtype == np.uint8 and bgr.size:
            (height, width), pixels, order = bgr.shape[:2], bgr, "BGR"
        else:
            raise GPSNetError(f"an image must be (H, W, 3) uint8, not {bgr.shape} {bgr.dtype}")
        if (source.width or width, source.height or height) != (width, height):
            raise PhotographError(
                f"{source.place}: the size is given as {source.width} x {source.height}, "
                f"but {source.path} is {width} x {height}"
            )
        if max(width, height) > self.cfg.INPUT.MAX_SIZE_TEST * min(width, height):
            raise PhotographError(f"{source.path} is {width} x {height}, too thin to be resized")
        pixels = self.resize.get_transform(pixels).apply_image(pixels)
        tensor = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        # Channels are swapped last, when the image is small.
        tensor = tensor if order == self.cfg.INPUT.FORMAT else tensor.flip(0)
        return {"image": tensor, "height": height, "width": width}
