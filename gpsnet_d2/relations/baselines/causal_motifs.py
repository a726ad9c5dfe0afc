"""The form of Motifs on which TDE was published (Tang, Niu, Huang, Shi and Zhang, CVPR 2020)."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from gpsnet_d2.layers.geometry import PAIR_CODE_DIM, codes_of_box_pairs
from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.layers.running_mean import RunningMean
from gpsnet_d2.layers.wide_linear import WideLinear
from gpsnet_d2.relations.baselines.common import ObjectsInContext, PredicateClassifier
from gpsnet_d2.relations.baselines.motifs import Motifs
from gpsnet_d2.relations.baselines.sequences import ReadingOrder
from gpsnet_d2.relations.model import (
    RELATION_MODEL_REGISTRY,
    RelationInputs,
    training_mean,
    weighted_cross_entropy,
)
from gpsnet_d2.relations.records import EncodedObjects, ObjectBatch, Pairs


@RELATION_MODEL_REGISTRY.register()
class CausalMotifs(Motifs):
    """The logits are a sum of three branches: the context, the union box and the prior.

    The first two have losses of their own. Under TDE the last two cancel.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__(cfg, inputs)
        head = cfg.MODEL.RELATION_HEAD
        self.layout = nn.Sequential(
            nn.Linear(PAIR_CODE_DIM, head.NODE_DIM),
            nn.ReLU(),
            WideLinear(head.NODE_DIM, head.UNION.DIM),
            nn.ReLU(),
        )
        self.union_classifier = PredicateClassifier(cfg, head.UNION.DIM)
        self.mean_labelled = RunningMean()
        self.mean_pair_code = RunningMean()

    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        encoded = super().encode_objects(objects)
        if self.training:
            self.mean_labelled.update(encoded.extras["labelled"])
        return encoded

    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        context_logits, union_logits = self._branches(encoded, pairs)
        return self.with_prior(context_logits + union_logits, pairs)

    def describe_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        return self._context(encoded.features, pairs, codes_of_box_pairs(pairs.boxes))

    def predicate_losses(
        self, encoded: EncodedObjects, pairs: Pairs, predicates: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        self.mean_pair_code.update(codes_of_box_pairs(pairs.boxes))
        context_logits, union_logits = self._branches(encoded, pairs)
        logits = self.with_prior(context_logits + union_logits, pairs)
        return {
            "loss_predicate": weighted_cross_entropy(logits, predicates, weights),
            "loss_context_branch": weighted_cross_entropy(context_logits, predicates, weights),
            "loss_union_branch": weighted_cross_entropy(union_logits, predicates, weights),
        }

    def direct_effect(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        """The counterfactual has the mean label, appearance and layout, and the object context."""
        if "counterfactual" not in encoded.extras:  # once, for all chunks of pairs
            encoded.extras["counterfactual"] = self._counterfactual_features(encoded)
        mean_code = training_mean(self.mean_pair_code)[None]
        counterfactual = self._context(encoded.extras["counterfactual"], pairs, mean_code)
        actual = self.describe_pairs(encoded, pairs)
        return full_precision(self.classifier(actual - counterfactual)) - self.classifier.bias

    def _counterfactual_features(self, encoded: EncodedObjects) -> Tensor:
        assert isinstance(encoded, ObjectsInContext)
        labelled = training_mean(self.mean_labelled).expand_as(encoded.extras["labelled"])
        inputs = torch.cat([labelled, encoded.extras["object_context"]], dim=1)
        return self.edge_context(inputs, ReadingOrder(encoded.batch))

    def _context(self, nodes: Tensor, pairs: Pairs, codes: Tensor) -> Tensor:
        return self.pair_context(nodes, pairs.ends).relu_() * self.layout(codes)

    def _branches(self, encoded: EncodedObjects, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Return the (S, R + 1) logits of the context, and those of the union box."""
        context_logits = self.classifier(self.describe_pairs(encoded, pairs))
        union_logits = self.union_features(encoded, pairs).project(self.union_classifier).dense()
        return full_precision(context_logits), full_precision(union_logits)
