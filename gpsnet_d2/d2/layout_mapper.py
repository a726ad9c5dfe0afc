"""From a data set dict to the input of a model that sees labels and boxes, and no image."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from gpsnet_d2.d2.catalog import true_boxes, true_classes, true_relations, vocabulary_from_config
from gpsnet_d2.d2.targets import Mirror, TaskInputs, stored_detections
from gpsnet_d2.datasets.statistics import fold_of, layout_size
from gpsnet_d2.relations.edges import Relations


class LayoutMapper:
    """Gives what `SceneGraphMapper` gives, without the `image`. Its only augmentation is a flip."""

    def __init__(self, cfg: CfgNode, is_train: bool = True) -> None:
        self.is_train = is_train
        self.vocabulary = vocabulary_from_config(cfg)
        self.task_inputs = TaskInputs.from_config(cfg)
        self.mirror = Mirror(self.vocabulary, cfg.INPUT.SYMMETRIC_NAMES)
        self.flips = is_train and cfg.INPUT.RANDOM_FLIP == "horizontal"

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        record = dict(dataset_dict)
        boxes = true_boxes(record)
        if not (record.get("width") and record.get("height")):
            ignore_exif = record.get("ignore_exif", False)
            record["width"], record["height"] = layout_size(record["file_name"], boxes, ignore_exif)
        size = (record["height"], record["width"])

        is_flipped = False
        if self.is_train:
            record["instances"], is_flipped = self._targets(record, boxes, size)
        else:
            self.task_inputs.add_to(record)
        if "detections" in record:
            stored = record["detections"]
            corners = _flipped(stored["boxes"], size[1]) if is_flipped else stored["boxes"]
            record["detections"] = stored_detections(stored, corners, size)
        record.pop("annotations", None)
        record.pop("relations", None)
        return record

    def _targets(
        self, record: dict[str, Any], boxes: np.ndarray, size: tuple[int, int]
    ) -> tuple[Instances, bool]:
        """Return the ground truth, and whether it was flipped."""
        annotations = record["annotations"]
        classes, relations = true_classes(record), true_relations(record)
        mirrored = None
        if self.flips and np.random.rand() < 0.5:
            mirrored = self.mirror(classes, relations[:, 2])
        if mirrored is not None:
            classes, relations[:, 2] = mirrored
            boxes = _flipped(boxes, size[1])

        boxes = boxes.clip(0, size[::-1] * 2)
        rows = torch.from_numpy(relations)
        targets = Instances(
            size,
            gt_boxes=Boxes(torch.from_numpy(boxes)),
            gt_classes=torch.from_numpy(classes),
            gt_relations=Relations(len(boxes), rows[:, :2], rows[:, 2]),
            gt_folds=torch.full((len(boxes),), fold_of(record["file_name"])),
        )
        is_crowd = np.array([bool(item.get("iscrowd")) for item in annotations], bool)
        is_kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & ~is_crowd
        if not is_kept.all():
            targets = targets[torch.from_numpy(is_kept)]
        return targets, mirrored is not None


def _flipped(boxes: np.ndarray, width: int) -> np.ndarray:
    return np.column_stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]])
