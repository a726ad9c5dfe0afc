"""The back end that runs a checkpoint with PyTorch and Detectron2."""

from itertools import groupby
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from gpsnet_d2.config import apply_overrides
from gpsnet_d2.d2.catalog import concept_graph, to_model_output, vocabulary_from_config
from gpsnet_d2.detectors.interface import reads_images
from gpsnet_d2.errors import GPSNetError, ImageError
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.inference.backend import Backend, BackendOptions, GivenObjects, ModelInput, Placement
from gpsnet_d2.model_zoo import STARTER_WEIGHTS
from gpsnet_d2.open_vocabulary.vocabularies import choose_names, is_open, known_concepts
from gpsnet_d2.training.checkpoint import Checkpoint, load_model

GPU_BATCH_SIZE = 8

Item = dict[str, Any]


class TorchBackend(Backend):
    """Predicts with one of our checkpoints.

    Attributes:
        cfg: the checkpoint's config, with the overrides.
        model: the Detectron2 model.
    """

    def __init__(self, options: BackendOptions) -> None:
        checkpoint = Checkpoint(options.weights or STARTER_WEIGHTS)
        if checkpoint.record.labels_whole_images:
            raise GPSNetError(f"{options.weights} labels whole images: use `gpsnet classify`")
        cfg = checkpoint.config()
        if is_open(cfg):
            choose_names(cfg, options.vocabulary, options.objects)
        elif options.vocabulary is not None or options.objects is not None:
            raise GPSNetError(
                f"{checkpoint.path} knows only the names that it was trained on, so it takes "
                "no other vocabulary or objects"
            )
        if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            cfg.MODEL.META_ARCHITECTURE = "SceneGraphRCNN"  # the same weights; takes given boxes
        cfg.TEST.FEATURES = options.features
        _place(cfg, options.placement)
        apply_overrides(cfg, options.overrides)

        self.cfg = cfg
        self.vocabulary = vocabulary_from_config(cfg)
        object_graph = concept_graph(cfg, "OBJECTS")
        if object_graph:
            self.object_concepts = object_graph.concepts()
            self.coarse_labels = object_graph.labels[: -object_graph.sizes[-1]]
        predicate_graph = concept_graph(cfg, "PREDICATES")
        if predicate_graph:
            self.predicate_concepts = predicate_graph.concepts()
        if is_open(cfg):  # new names leave it without whole hierarchies, but the others keep theirs
            base, names = cfg.MODEL.OPEN_VOCABULARY.BASE, self.vocabulary
            self.object_concepts = known_concepts(base, "objects", names.objects)
            self.predicate_concepts = known_concepts(base, "predicates", names.predicates)

        self.model = load_model(cfg, checkpoint)
        self.takes_any_label = is_open(cfg)
        # Without appearance, the starter relates labelled boxes and never runs its encoder.
        declines_pixels = is_open(cfg) and not cfg.MODEL.RELATION_HEAD.APPEARANCE
        self.needs_pixels = reads_images(cfg) and not declines_pixels
        self.short_side = cfg.INPUT.MIN_SIZE_TEST
        # A CPU is as busy with one image as with several.
        self.batch_size = 1 if self.model.device.type == "cpu" else GPU_BATCH_SIZE
        self._resize = T.ResizeShortestEdge([self.short_side] * 2, cfg.INPUT.MAX_SIZE_TEST)

    def prepare(self, item: ModelInput) -> Item:
        width, height = item.size
        prepared: Item = {"height": height, "width": width, "task": item.task}
        if item.pixels is not None:
            if max(width, height) > self.cfg.INPUT.MAX_SIZE_TEST * min(width, height):
                raise ImageError(f"{item.name} is {width} x {height}, too thin to be resized")
            prepared["image"] = self._resized(item.pixels)
        if item.objects is not None:
            prepared["given_objects"] = _to_instances(item.objects, (height, width))
        if item.objects is not None and self.takes_any_label:
            labels = zip(item.objects.labels, item.objects.has_fine_label, strict=True)
            prepared["given_names"] = [label if is_fine else None for label, is_fine in labels]
        return prepared

    @torch.no_grad()
    def predict(self, batch: list[Item]) -> list[ModelOutput]:
        outputs = []
        for _, alike in groupby(batch, _batch_key):
            outputs += [to_model_output(output["instances"]) for output in self.model(list(alike))]
        return outputs

    def _resized(self, rgb: np.ndarray) -> torch.Tensor:
        """Return the model's (3, H, W) uint8 input, in its own order of channels."""
        # Channels are swapped last, when the image is small: a reversed view is slow to copy.
        is_bgr = rgb.strides[2] < 0
        pixels = rgb[..., ::-1] if is_bgr else rgb
        pixels = self._resize.get_transform(pixels).apply_image(pixels)
        channels = pixels.transpose(2, 0, 1)
        if is_bgr != (self.cfg.INPUT.FORMAT == "BGR"):
            channels = channels[::-1]
        return torch.from_numpy(channels.copy())


def _place(cfg: CfgNode, placement: Placement) -> None:
    if placement.gpu is not None and torch.cuda.is_available():
        cfg.MODEL.DEVICE = f"cuda:{placement.gpu % torch.cuda.device_count()}"
    if placement.processes > 1:
        torch.set_num_threads(max(torch.get_num_threads() // placement.processes, 1))


def _batch_key(item: Item) -> tuple[Any, ...]:
    """Only images of one size share a batch, because padding would change their results."""
    return item["task"], item["image"].shape if "image" in item else None


def _to_instances(objects: GivenObjects, image_size: tuple[int, int]) -> Instances:
    instances = Instances(image_size)
    instances.pred_boxes = Boxes(torch.tensor(objects.boxes))
    instances.pred_classes = torch.from_numpy(objects.classes)
    instances.given_concepts = torch.from_numpy(objects.concepts)
    if objects.scores is not None:
        instances.scores = torch.tensor(objects.scores).float()
    return instances
