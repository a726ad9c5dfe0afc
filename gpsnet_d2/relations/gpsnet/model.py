"""GPS-Net as a whole: message passing, then object labels, then predicates."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from gpsnet_d2.label_graph.graph import LabelGraph
from gpsnet_d2.layers.geometry import BOX_CODE_DIM, box_codes
from gpsnet_d2.layers.named_rows import NamedRows
from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.relations.concepts import ConceptRefiner
from gpsnet_d2.relations.gpsnet.nps import ObjectLoss
from gpsnet_d2.relations.gpsnet.parts import build_context, build_predicate_head
from gpsnet_d2.relations.model import (
    RELATION_MODEL_REGISTRY,
    RelationInputs,
    RelationModel,
    weighted_cross_entropy,
)
from gpsnet_d2.relations.pairs import UnionFeatures
from gpsnet_d2.relations.records import EncodedObjects, ObjectBatch, Pairs, TargetBatch
from gpsnet_d2.relations.union_features import UnionEncoder
from gpsnet_d2.tasks import Task


@RELATION_MODEL_REGISTRY.register()
class GPSNet(RelationModel):
    """DMP, the NPS loss and ARM, with optional label graphs over the classes and predicates.

    Only `from_classes` and `object_head` depend on the number of classes. A subclass that
    represents classes in another way overrides `build_class_layers`.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__(cfg, inputs)
        head = cfg.MODEL.RELATION_HEAD
        from_classes, object_head = self.build_class_layers(cfg)
        # A node is one projection of [appearance; class scores; box], kept in three parts.
        self.from_appearance = None
        if inputs.appearance.object_dim:
            self.from_appearance = nn.Sequential(
                # ARM is quartic in the nodes, so features that grow would make training diverge.
                nn.LayerNorm(inputs.appearance.object_dim, elementwise_affine=False),
                nn.Dropout(head.DROPOUT),
                nn.Linear(inputs.appearance.object_dim, head.NODE_DIM),
            )
        self.from_classes = from_classes
        self.from_box = nn.Linear(BOX_CODE_DIM, head.NODE_DIM, bias=False)
        self.union_encoder = UnionEncoder(cfg, inputs.appearance.maps)
        self.context = nn.ModuleList(build_context(cfg))
        self.object_head = object_head
        self.predicate_head = build_predicate_head(cfg)
        loss = head.OBJECT_LOSS
        self.object_loss = ObjectLoss(loss.NAME, loss.MU, loss.DETACH_WEIGHT)

        self.object_concepts = _build_refiner(cfg, inputs.object_graph, head.NODE_DIM)
        self.predicate_concepts = _build_refiner(cfg, inputs.predicate_graph, head.UNION.DIM)
        label_graph = cfg.MODEL.LABEL_GRAPH
        self.reveal_share = 0.0 if label_graph.INFERENCE == "logistic" else label_graph.REVEAL

    def build_class_layers(self, cfg: CfgNode) -> tuple[nn.Module, nn.Module]:
        """Build the layers from (N, C + 1) class scores to (N, D) nodes, and back to logits."""
        node_dim = cfg.MODEL.RELATION_HEAD.NODE_DIM
        from_classes = nn.Linear(self.num_classes + 1, node_dim, bias=False)
        nn.init.normal_(from_classes.weight, std=0.5)
        # It starts by leaving the detector's logits as they are.
        object_head = nn.Linear(node_dim, self.num_classes + 1)
        nn.init.zeros_(object_head.weight)
        nn.init.zeros_(object_head.bias)
        return from_classes, object_head

    def named_rows(self) -> dict[str, NamedRows]:
        return {
            "from_classes.weight": NamedRows("objects", axis=1),
            "object_head.": NamedRows("objects"),
            "predicate_head.classifier.": NamedRows("predicates"),
            "predicate_head.gate.": NamedRows("predicates"),
        }

    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        given_concepts = self._given_concepts(objects)
        nodes, unions = self.pass_messages(self.embed_nodes(objects, given_concepts), objects)
        encoded = EncodedObjects(nodes, objects.logits + self.object_head(nodes), unions)
        if self.object_concepts is not None:
            encoded.logits, concepts = self.object_concepts(encoded.logits, nodes, given_concepts)
            if concepts is not None:
                encoded.extras["concept_logits"] = concepts
        return encoded

    def pass_messages(self, nodes: Tensor, objects: ObjectBatch) -> tuple[Tensor, UnionFeatures]:
        """Turn the (N, D) nodes x into z, and also return the union features."""
        unions = self.union_encoder(objects)
        graph = objects.pair_graph()
        for layer in self.context:
            nodes = layer(nodes, graph, unions)
        return nodes, unions

    def embed_nodes(self, objects: ObjectBatch, given_concepts: Tensor) -> Tensor:
        """Return the (N, D) nodes x, before any context."""
        logits = objects.logits
        if self.object_concepts is not None and self.object_concepts.inference is not None:
            logits = self.object_concepts.restrict(logits, given_concepts)
        nodes = self.from_classes(objects.class_scores(logits))
        if self.from_appearance is not None and objects.appearance is not None:
            nodes = self.from_appearance(objects.appearance) + nodes
        return nodes + self.from_box(box_codes(objects.relative_boxes))

    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        return self._score_with_concepts(encoded, pairs)[0]

    def describe_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        unions = encoded.unions_of(pairs)
        if hasattr(self.predicate_head, "features"):
            return self.predicate_head.features(encoded.features, pairs.ends, unions)  # type: ignore[operator]
        return unions.dense()

    def object_losses(
        self, encoded: EncodedObjects, targets: TargetBatch, weights: Tensor
    ) -> dict[str, Tensor]:
        losses = {"loss_object": (self.object_loss(encoded.logits, targets) * weights).sum()}
        concepts = encoded.extras.get("concept_logits")
        if self.object_concepts is not None and concepts is not None:
            losses["loss_object_concepts"] = self.object_concepts.loss(concepts, targets.classes)
        return losses

    def predicate_losses(
        self, encoded: EncodedObjects, pairs: Pairs, predicates: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        logits, concepts = self._score_with_concepts(encoded, pairs)
        losses = {"loss_predicate": weighted_cross_entropy(logits, predicates, weights)}
        if self.predicate_concepts is not None and concepts is not None:
            losses["loss_predicate_concepts"] = self.predicate_concepts.loss(concepts, predicates)
        return losses

    def _score_with_concepts(
        self, encoded: EncodedObjects, pairs: Pairs
    ) -> tuple[Tensor, Tensor | None]:
        """Return (S, R + 1) logits, and those of the coarser concepts if they are inferred."""
        unions = encoded.unions_of(pairs)
        prior = self.prior_of(pairs)
        logits = full_precision(self.predicate_head(encoded.features, pairs.ends, unions, prior))
        if self.predicate_concepts is None:
            return logits, None
        return self.predicate_concepts(logits, unions.dense())

    def _given_concepts(self, objects: ObjectBatch) -> Tensor:
        """Return (N,) concepts or -1. Training gives some in SGCls, to teach their use."""
        if self.object_concepts is None or objects.true_classes is None:
            return objects.given_concepts
        is_sgcls = [task is Task.SGCLS for task in objects.tasks]
        may_reveal = torch.tensor(is_sgcls, device=objects.graphs.device)[objects.graphs]
        concepts = self.object_concepts.sample(objects.true_classes, self.reveal_share)
        return torch.where(may_reveal, concepts, -1)


def _build_refiner(cfg: CfgNode, graph: LabelGraph | None, dim: int) -> ConceptRefiner | None:
    if graph is None:
        return None
    settings = cfg.MODEL.LABEL_GRAPH
    return ConceptRefiner(graph, dim, settings.INFERENCE, settings.RESIDUAL)
