"""Photograph in, scene graph out."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from gpsnet_d2.data.photographs import photograph_size, read_photograph
from gpsnet_d2.engine.checkpoint import SceneGraphCheckpointer, config_from_checkpoint
from gpsnet_d2.errors import GPSNetError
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
        cfg.merge_from_list(list(overrides))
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
        item = self._model_input(image)
        source = SceneGraph(name, name, [], [], [], [])
        if boxes is not None:
            source.boxes, source.labels = self._checked(source, boxes, labels)
            item["given_objects"] = Instances(
                (item["height"], item["width"]),
                pred_boxes=Boxes(torch.tensor(source.boxes)),
                pred_classes=torch.from_numpy(self.vocabulary.object_index.numbers(source.labels)),
            )
        elif labels is not None:
            raise GPSNetError("labels need boxes")
        with torch.no_grad():
            graph = to_scene_graph(self.model([item])[0]["instances"], self.vocabulary, source)
        if boxes is not None:
            graph.boxes = source.boxes  # not their float32 copies
        return graph

    def _model_input(self, image: str | Path | np.ndarray) -> dict[str, Any]:
        if not isinstance(image, np.ndarray):
            width, height = photograph_size(image)
            pixels, order = read_photograph(image, short_side=self.cfg.INPUT.MIN_SIZE_TEST), "RGB"
        elif image.ndim == 3 and image.shape[2] == 3 and image.dtype == np.uint8 and image.size:
            (height, width), pixels, order = image.shape[:2], image, "BGR"
        else:
            raise GPSNetError(f"an image must be (H, W, 3) uint8, not {image.shape} {image.dtype}")
        pixels = self.resize.get_transform(pixels).apply_image(pixels)
        tensor = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        # Channels are swapped last, when the image is small.
        tensor = tensor if order == self.cfg.INPUT.FORMAT else tensor.flip(0)
        return {"image": tensor, "height": height, "width": width}

    def _checked(
        self, source: SceneGraph, boxes: Any, labels: Sequence[str | None] | None
    ) -> tuple[np.ndarray, Sequence[str | None]]:
        boxes = np.array(boxes.cpu().numpy() if torch.is_tensor(boxes) else boxes, np.float64)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
            raise GPSNetError(f"boxes must be (N, 4), not {boxes.shape}")
        labels = [None] * len(boxes) if labels is None else list(labels)
        if len(labels) != len(boxes):
            raise GPSNetError(f"{len(boxes)} boxes, but {len(labels)} labels")
        if faults := list(faults_of(replace(source, boxes=boxes))):
            raise GPSNetError(f"{source.file_name}: {faults[0]}")
        if unknown := self.vocabulary.object_index.unknown(labels):
            nearest = difflib.get_close_matches(unknown[0], self.vocabulary.objects, cutoff=0)
            raise GPSNetError(f"the model has no label {unknown[0]!r}; the nearest are {nearest}")
        return boxes.reshape(-1, 4), labels
