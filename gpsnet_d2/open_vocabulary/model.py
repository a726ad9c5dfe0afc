"""The meta-architecture of the starter, which can change the names that it answers in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from gpsnet_d2.d2.catalog import concept_graph, vocabulary_from_config
from gpsnet_d2.d2.model_inputs import Inputs
from gpsnet_d2.d2.scene_graph_model import SceneGraphModel
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.vocabulary import UNKNOWN
from gpsnet_d2.open_vocabulary.aliases import find_aliases
from gpsnet_d2.open_vocabulary.detector import OwlVitDetector
from gpsnet_d2.open_vocabulary.gpsnet import TextGPSNet
from gpsnet_d2.open_vocabulary.names import ActiveNames, NameTable, embed_new_names, table_rows
from gpsnet_d2.open_vocabulary.trained_images import TrainedImages
from gpsnet_d2.open_vocabulary.vocabularies import Source, learnt_vocabularies, trainable
from gpsnet_d2.relations.records import ObjectBatch, Objects, TargetBatch, Targets
from gpsnet_d2.tasks import Task

# The sets of names whose rows and embeddings are remembered.
REMEMBERED_CHOICES = 64


@META_ARCH_REGISTRY.register()
class OpenVocabularyModel(SceneGraphModel):
    """`OwlVitDetector`, then `TextGPSNet`, then decoding.

    Its weights depend on MODEL.OPEN_VOCABULARY.LEARNT alone, and not on the names that it answers
    in. Beside the keys of `model_inputs`, an input may have:

    - `given_names`: the label of each given object. One that is no class of the model's is
      understood all the same, and its class comes back as -1.
    - `source`, in training: its place in `sources`. Without an `image`, it trains only PredCls.
    """

    detector: OwlVitDetector
    relation_head: TextGPSNet

    def __init__(self, cfg: CfgNode) -> None:
        learnt = learnt_vocabularies(cfg)
        # The same weights serve with any hierarchy, and with or without appearance.
        plain_cfg = cfg.clone()
        plain_cfg.defrost()
        plain_cfg.MODEL.LABEL_GRAPH.OBJECTS = plain_cfg.MODEL.LABEL_GRAPH.PREDICATES = ""
        plain_cfg.MODEL.RELATION_HEAD.APPEARANCE = True
        super().__init__(plain_cfg)
        if not (
            isinstance(self.detector, OwlVitDetector) and isinstance(self.relation_head, TextGPSNet)
        ):
            raise GPSNetError(
                "OpenVocabularyModel needs MODEL.DETECTOR.NAME OwlVitDetector and "
                "MODEL.RELATION_HEAD.NAME TextGPSNet"
            )
        # Only the encoder gains from reduced precision, and it sees to that itself.
        self.precision = self.relation_stage.precision = "fp32"
        self.relation_head.uses_appearance = cfg.MODEL.RELATION_HEAD.APPEARANCE
        self.learnt = learnt
        self.embeddings = NameTable(learnt, self.detector.encoder.embedding_dim)
        self.embeddings.requires_grad_(False)
        self.sources: list[Source] = []
        self.adds_names = cfg.MODEL.FINE_TUNE and bool(learnt[-1].extends)
        self.trained_images = TrainedImages()
        if learnt[-1].extends:
            self._freeze_all_but(trainable(learnt))
        elif cfg.MODEL.OPEN_VOCABULARY.FREEZE_TRUNK:
            self.relation_head.freeze_trunk()
        self._find_names = lru_cache(REMEMBERED_CHOICES)(self._find_names)  # type: ignore[method-assign]
        self._use(self.names_of(cfg, is_for_display=True))

    def names_of(self, cfg: CfgNode, *, is_for_display: bool) -> ActiveNames:
        """Look up the names of a config that `choose_names` has set."""
        source = Source(cfg.MODEL.OPEN_VOCABULARY.BASE, vocabulary_from_config(cfg))
        graph = concept_graph(cfg, "OBJECTS")
        return replace(self._find_names(source), object_graph=graph, is_for_display=is_for_display)

    @contextmanager
    def answering_in(self, names: ActiveNames) -> Iterator[None]:
        """Use other names for a while."""
        earlier = self.names
        self._use(names)
        try:
            yield
        finally:
            self._use(earlier)

    def embed_learnt_names(self) -> None:
        """Run the text encoder for the vocabularies that training is about to add."""
        for part, embeddings in zip(self.learnt, self.embeddings.parts, strict=True):
            if not embeddings.any():
                embeddings.copy_(self.detector.encoder.embed_names(part.names.objects))

    def forward(self, batched_inputs: Inputs) -> Any:
        if self.training or not any("given_names" in item for item in batched_inputs):
            return super().forward(batched_inputs)
        return [self._predict_with_given_names(item) for item in batched_inputs]

    def losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """Return the losses of each source's inputs, in that source's own names."""
        if not (self.sources and all("source" in item for item in batched_inputs)):
            raise GPSNetError("an OpenVocabularyModel is trained by SceneGraphTrainer")
        losses: dict[str, Tensor] = {}
        num_images = sum("image" in item for item in batched_inputs)
        earlier = self.names
        for number, source in enumerate(self.sources):
            items = [item for item in batched_inputs if item["source"] == number]
            if not items:
                continue
            self._use(self._find_names(source))
            if "image" in items[0]:
                part, share = super().losses(items), len(items) / num_images
            else:
                part = self._layout_losses(items)
                share = len(items) / (len(batched_inputs) - num_images)
            for name, loss in part.items():
                losses[name] = losses.get(name, 0) + share * loss
        self._use(earlier)
        return losses

    def _layout_losses(self, items: Inputs) -> dict[str, Tensor]:
        """Return the losses of graphs that have no images."""
        graphs, targets = [], []
        for number, item in enumerate(items):
            target = item["instances"].to(self.device)
            boxes, classes = target.gt_boxes.tensor, target.gt_classes
            no_logits = boxes.new_zeros(len(boxes), self.relation_head.num_classes + 1)
            size = target.image_size
            graphs.append(Objects(number, size, Task.PREDCLS, boxes, no_logits, None, classes))
            matches = torch.arange(len(boxes), device=self.device)
            targets.append(Targets(matches, classes, target.gt_relations, target.gt_folds))
        self.record.note_training([Task.PREDCLS.value])
        target_batch = TargetBatch(targets, self.relation_head.num_classes)
        return self.relation_head.layout_losses(ObjectBatch(graphs), target_batch)

    def _predict_with_given_names(self, item: dict[str, Any]) -> dict[str, Any]:
        labels: Sequence[str | None] = item.get("given_names", ())
        offered = self.names
        vocabulary = offered.vocabulary.extended(labels, ())
        if vocabulary == offered.vocabulary:
            return super().forward([item])[0]

        given = item["given_objects"].to(self.device)  # a copy
        numbers = torch.from_numpy(vocabulary.object_index.numbers(labels)).to(self.device)
        given.pred_classes = torch.where(numbers == UNKNOWN, given.pred_classes, numbers)
        names = replace(
            self._find_names(Source(self.learnt[offered.base].name, vocabulary)),
            object_graph=offered.object_graph,
            num_offered=offered.num_offered,
            is_for_display=offered.is_for_display,
        )
        with self.answering_in(names):
            (output,) = super().forward([item | {"given_objects": given}])
        classes = output["instances"].pred_classes
        classes[classes >= offered.num_offered] = UNKNOWN
        return output

    def _find_names(self, source: Source) -> ActiveNames:
        objects = source.names.objects
        is_usable = [source.base in (part.name, part.extends) for part in self.learnt]
        rows = table_rows(self.learnt, objects, is_usable)
        sizes = [len(part.names.objects) for part in self.learnt]
        num_tuned = sum(size for size, part in zip(sizes, self.learnt, strict=True) if part.extends)
        return ActiveNames(
            vocabulary=source.names,
            base=[part.name for part in self.learnt].index(source.base),
            rows=rows,
            is_fine_tuned=(rows >= sum(sizes) - num_tuned) & (rows < sum(sizes)),
            embedding_rows=table_rows(self.learnt, objects, [True] * len(self.learnt)),
            table=self.embeddings,
            new_embeddings=embed_new_names(self.learnt, objects, self.detector.encoder.embed_names),
            aliases=find_aliases(self.learnt, source.base, source.names),
            object_graph=None,
            num_offered=len(objects),
            is_for_display=False,
        )

    def _use(self, names: ActiveNames) -> None:
        self.names = names
        self.detector.answer_in(names)
        self.relation_head.answer_in(names)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if self.adds_names:  # their weights are new, and not missing
            new = {weight for weight in self.parameters() if weight.requires_grad}
            for number in trainable(self.learnt):
                new |= {self.embeddings.parts[number], self.relation_head.prior.log_parts[number]}
            for name, weight in self.named_parameters():
                if weight in new:
                    state.setdefault(prefix + name, weight)
        super()._load_from_state_dict(state, prefix, *args)

    def _freeze_all_but(self, tunings: list[int]) -> None:
        """Train only a fine-tuning's own weights, so that nothing else can be forgotten."""
        self.requires_grad_(False)
        for number in tunings:
            self.detector.offsets.parts[number].requires_grad_(True)
            for weight in self.relation_head.weights_of(number):
                weight.requires_grad_(True)
