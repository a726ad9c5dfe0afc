"""From a data set dict to the model's input, with the relations kept right."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data import detection_utils as utils
from detectron2.data import transforms as T
from detectron2.structures import Instances

from gpsnet_d2.d2.catalog import true_classes, true_relations
from gpsnet_d2.d2.targets import Mirror, TaskInputs, stored_detections
from gpsnet_d2.datasets.statistics import fold_of
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.graph.masks import coco_segmentation
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.media.images import read_image
from gpsnet_d2.relations.edges import Relations


class SceneGraphMapper(DatasetMapper):
    """Detectron2's mapper, which also adds `gt_relations` to the training `instances`.

    In testing it adds the `task`, and the `given_objects` that the task allows the model.

    Args:
        vocabulary: the model's.
        task_inputs: by default, those of SGDet.
        symmetric_names: INPUT.SYMMETRIC_NAMES.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        vocabulary: Vocabulary,
        task_inputs: TaskInputs | None = None,
        symmetric_names: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(is_train, **kwargs)
        one_of("INPUT.FORMAT", self.image_format, ("BGR", "RGB"))
        self.vocabulary = vocabulary
        self.task_inputs = task_inputs or TaskInputs(vocabulary)
        self.mirror = Mirror(vocabulary, symmetric_names)

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        task_inputs = TaskInputs.from_config(cfg)
        return super().from_config(cfg, is_train) | {
            "vocabulary": task_inputs.vocabulary,
            "task_inputs": task_inputs,
            "symmetric_names": cfg.INPUT.SYMMETRIC_NAMES,
        }

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        record = dict(dataset_dict)
        image = read_image(record["file_name"], ignore_exif=record.get("ignore_exif", False))
        utils.check_image_size(record, image)
        augmented = T.AugInput(image[:, :, ::-1] if self.image_format == "BGR" else image)
        transforms = self.augmentations(augmented)
        image = augmented.image
        size = image.shape[:2]

        if self.is_train:
            classes, relations = true_classes(record), true_relations(record)
            if _is_mirrored(transforms, record["file_name"]):
                mirrored = self.mirror(classes, relations[:, 2])
                if mirrored is None:  # flip it back
                    transforms += T.HFlipTransform(size[1])
                    image = image[:, ::-1]
                else:
                    classes, relations[:, 2] = mirrored
            record["instances"] = self._targets(record, classes, relations, transforms, size)
        else:
            self.task_inputs.add_to(record)
        if "detections" in record:
            corners = transforms.apply_box(record["detections"]["boxes"].copy())
            record["detections"] = stored_detections(record["detections"], corners, size)
        if self.proposal_topk is not None:
            utils.transform_proposals(record, size, transforms, proposal_topk=self.proposal_topk)
        record["image"] = torch.from_numpy(np.array(image.transpose(2, 0, 1), order="C"))
        record.pop("annotations", None)
        record.pop("relations", None)
        return record

    def _targets(
        self,
        record: dict[str, Any],
        classes: np.ndarray,
        relations: np.ndarray,
        transforms: T.TransformList,
        size: tuple[int, int],
    ) -> Instances:
        annotations = record["annotations"]
        kept = [number for number, item in enumerate(annotations) if not item.get("iscrowd")]
        transformed = [
            utils.transform_instance_annotations(
                self._annotation(record, number) | {"category_id": classes[number]},
                transforms,
                size,
                keypoint_hflip_indices=self.keypoint_hflip_indices,
            )
            for number in kept
        ]
        # An RLE has become an array, which Detectron2's polygon format cannot hold.
        mask_format = self.instance_mask_format
        for item in transformed:
            if isinstance(item.get("segmentation"), np.ndarray):
                item["segmentation"] = item["segmentation"].copy()  # Pillow's is read-only
                mask_format = "bitmask"
        targets = utils.annotations_to_instances(transformed, size, mask_format)
        if self.recompute_boxes and transformed:
            targets.gt_boxes = targets.gt_masks.get_bounding_boxes()
        rows = torch.from_numpy(relations)
        targets.gt_relations = Relations(len(annotations), rows[:, :2], rows[:, 2])[kept]
        targets.gt_folds = torch.full((len(targets),), fold_of(record["file_name"]))
        return utils.filter_empty_instances(targets)

    def _annotation(self, record: dict[str, Any], number: int) -> dict[str, Any]:
        """Return a copy of the parts of an annotation that the model trains on."""
        annotation = record["annotations"][number]
        keys = ["bbox", "bbox_mode"]
        if self.use_instance_mask:
            keys.append("segmentation")
        if self.use_keypoint:
            keys.append("keypoints")
        for key in keys:
            if key not in annotation:
                raise GPSNetError(f"{record['file_name']}: object {number} has no {key}")
        parts = {key: copy.copy(annotation[key]) for key in keys}
        if self.use_instance_mask:
            parts["segmentation"] = coco_segmentation(parts["segmentation"])
        return parts


def _is_mirrored(transforms: T.TransformList, file_name: str) -> bool:
    if any(isinstance(transform, T.VFlipTransform) for transform in transforms.transforms):
        raise GPSNetError(f"{file_name}: a vertical flip would falsify relations such as 'on'")
    return sum(isinstance(item, T.HFlipTransform) for item in transforms.transforms) % 2 == 1
