"""The interface of relation models, and their registry."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.label_graph.graph import LabelGraph
from gpsnet_d2.layers.named_rows import NamedRows
from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.layers.running_mean import RunningMean
from gpsnet_d2.relations.priors.frequency import FrequencyPrior, labels_hidden_from_prior
from gpsnet_d2.relations.records import (
    AppearanceShape,
    EncodedObjects,
    ObjectBatch,
    Pairs,
    TargetBatch,
)
from gpsnet_d2.relations.sampling import sample_pairs

# Subclasses of `RelationModel`, by the name that MODEL.RELATION_HEAD.NAME gives.
RELATION_MODEL_REGISTRY = Registry("RELATION_MODEL")


@dataclass(frozen=True)
class RelationInputs:
    """What a relation model is built on, beside its config.

    Attributes:
        appearance: what the detector offers.
        object_graph, predicate_graph: label graphs whose last layer is the model's vocabulary.
    """

    appearance: AppearanceShape
    object_graph: LabelGraph | None = None
    predicate_graph: LabelGraph | None = None


class RelationModel(nn.Module, ABC):
    """The second stage: it encodes objects in their context, and scores pairs of them.

    A subclass implements `encode_objects` and `score_pairs`. Its losses are cross-entropies,
    unless it overrides `object_losses` or `predicate_losses`.

    Attributes:
        num_classes, num_predicates: C and R, without background.
        prior: the counts of the training set, which a model may add to its logits.
        mean_object: the training mean of the encoded objects' features, for TDE.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__()
        head = cfg.MODEL.RELATION_HEAD
        self.num_classes = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        self.num_predicates = head.NUM_PREDICATES
        self.overlap_only = head.OVERLAP_ONLY
        self.pairs_per_image = head.PAIRS_PER_IMAGE
        self.background_ratio = head.BACKGROUND_RATIO
        self.prior = FrequencyPrior(self.num_classes, self.num_predicates, head.PREDICATE.PRIOR)
        self.uses_tde = cfg.TEST.TDE
        self.mean_object = RunningMean()

    @abstractmethod
    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        """Describe each object in its context, and refine its class logits."""

    @abstractmethod
    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        """Return (S, R + 1) logits, background last. Prediction asks for the pairs in chunks."""

    def predict_pairs(self, objects: ObjectBatch, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        """Return the (S, R + 1) logits by which the `Decoder` ranks the pairs."""
        if self.uses_tde:
            return self.direct_effect(encoded, pairs)
        return self.score_pairs(encoded, pairs)

    def direct_effect(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        """Return the (S, R + 1) total direct effect of Tang et al. (2020), for TEST.TDE.

        It is what the logits lose when every object's features are replaced by the training
        mean, while the union features stay. A strong prior loses the labels too: the features
        learn only what it leaves unexplained, so their effect alone would rank at chance.
        """
        mean = training_mean(self.mean_object)
        average_objects = mean.to(encoded.features.dtype).expand_as(encoded.features)
        actual = self.score_pairs(encoded, pairs)
        with labels_hidden_from_prior():
            counterfactual = self.score_pairs(replace(encoded, features=average_objects), pairs)
        if len(actual) and torch.equal(actual, counterfactual):
            raise GPSNetError(
                f"TEST.TDE does not suit this {type(self).__name__} model: its predicate logits "
                "do not depend on the objects' features, so every effect would be 0"
            )
        return full_precision(actual) - full_precision(counterfactual)

    def describe_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        """Return the (S, F) edge features of TEST.FEATURES."""
        return encoded.features[pairs.ends].flatten(1)

    def prior_of(self, pairs: Pairs) -> Tensor | None:
        """Return the (S, R + 1) prior of the pairs, or None if the config has no prior."""
        return self.prior(pairs.classes[:, 0], pairs.classes[:, 1], pairs.folds, pairs.boxes)

    def named_rows(self) -> dict[str, NamedRows]:
        """Name the weights that have a row for each class or predicate, for fine-tuning."""
        return {}

    def forward(self, objects: ObjectBatch, targets: TargetBatch) -> dict[str, Tensor]:
        """Return the training losses. In prediction, the `Decoder` calls the two steps."""
        if self.prior.kind != "none" and not self.prior.is_filled:
            raise GPSNetError(
                "the frequency prior is empty: before training, call "
                "trainer.register_hooks([FrequencyPriorHook()])"
            )
        objects.true_classes = targets.classes
        encoded = self.encode_objects(objects)
        self.mean_object.update(encoded.features)

        # Where labels are given, the object loss would only teach copying them.
        weights = objects.task_weights(objects.graphs) * (objects.given_classes < 0)
        losses = self.object_losses(encoded, targets, weights)

        pairs, predicates = self.training_pairs(objects, encoded, targets)
        weights = objects.task_weights(objects.graphs[pairs.ends[:, 0]])
        return losses | self.predicate_losses(encoded, pairs, predicates, weights)

    def object_losses(
        self, encoded: EncodedObjects, targets: TargetBatch, weights: Tensor
    ) -> dict[str, Tensor]:
        """Return the losses on the objects. The (N,) `weights` turn a sum into each task's mean."""
        return {"loss_object": weighted_cross_entropy(encoded.logits, targets.classes, weights)}

    def predicate_losses(
        self, encoded: EncodedObjects, pairs: Pairs, predicates: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        """Return the losses on the sampled pairs, whose (S,) `predicates` are R if unrelated."""
        logits = self.score_pairs(encoded, pairs)
        return {"loss_predicate": weighted_cross_entropy(logits, predicates, weights)}

    def training_pairs(
        self, objects: ObjectBatch, encoded: EncodedObjects, targets: TargetBatch
    ) -> tuple[Pairs, Tensor]:
        """Sample S pairs, and return them with their (S,) true predicates."""
        rows, predicates = sample_pairs(
            objects.pairs,
            objects.graphs[objects.pairs[:, 0]],
            targets,
            background=self.num_predicates,
            limit=self.pairs_per_image,
            background_ratio=self.background_ratio,
        )
        # An unmatched box has no true class, so it takes its likeliest one.
        likeliest = encoded.logits[:, :-1].argmax(dim=1)
        is_matched = targets.matches < len(targets.true_graphs)
        classes = torch.where(is_matched, targets.classes, likeliest)
        ends = objects.pairs[rows]
        folds = targets.folds[ends[:, 0]]
        return Pairs(rows, ends, classes[ends], objects.relative_boxes[ends], folds), predicates


def choose_labels(logits: Tensor, known: Tensor) -> Tensor:
    """Return the (N,) `known` labels, and for each -1 the best class of (N, C + 1) logits."""
    return torch.where(known >= 0, known, logits[:, :-1].argmax(dim=1))


def training_mean(mean: RunningMean) -> Tensor:
    """Return the (D,) mean that stands for a feature in TDE's counterfactual."""
    if mean.running_mean is None:
        raise GPSNetError(
            "TEST.TDE needs the mean features of training, which these weights do not hold: "
            "train or fine-tune the model with this version, or use TEST.TAIL_TAU"
        )
    return mean.running_mean


def weighted_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the sum of the cross-entropies of (S, K) logits, under (S,) weights."""
    return (F.cross_entropy(full_precision(logits), labels, reduction="none") * weights).sum()


def build_relation_model(cfg: CfgNode, inputs: RelationInputs) -> RelationModel:
    models = dict(RELATION_MODEL_REGISTRY)
    try:
        name = one_of("MODEL.RELATION_HEAD.NAME", cfg.MODEL.RELATION_HEAD.NAME, models)
    except GPSNetError as error:
        raise GPSNetError(f"{error}. For a model of your own, pass --import MODULE") from None
    return models[name](cfg, inputs)
