"""PE-Net, the prototype-based embedding network (Zheng, Lyu, Gao, Dai and Song, CVPR 2023)."""

import math

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.layers.wide_linear import use_wide_linears
from gpsnet_d2.relations.baselines.common import (
    POSITION_DIM,
    Baseline,
    NameEmbedding,
    ObjectClassifier,
    ObjectsInContext,
)
from gpsnet_d2.relations.gpsnet.arm import fuse
from gpsnet_d2.relations.model import (
    RELATION_MODEL_REGISTRY,
    RelationInputs,
    choose_labels,
    weighted_cross_entropy,
)
from gpsnet_d2.relations.records import EncodedObjects, ObjectBatch, Pairs

INITIAL_TEMPERATURE = 0.07
# A relation must be this much nearer to its prototype than to the nearest others, on average.
RELATION_MARGIN = 1.0
NEAREST_OTHERS = 10
# The squared distance that a prototype must keep from the next one.
PROTOTYPE_MARGIN = 7.0


def _two_layers(input_dim: int, hidden_dim: int, output_dim: int, dropout: float = 0) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim),
        nn.ReLU(inplace=True),
        nn.Dropout(dropout),
        nn.Linear(hidden_dim, output_dim),
    )


class GatedUpdate(nn.Module):
    """Moves an embedding by a gated visual term, and then passes it through a residual layer.

    Args:
        sign: 1 adds the visual term, and -1 takes it away.
    """

    def __init__(self, width: int, dropout: float, sign: int) -> None:
        super().__init__()
        self.sign = sign
        self.gate = nn.Linear(2 * width, width)
        self.residual = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, embeddings: Tensor, visual: Tensor) -> Tensor:
        """Both inputs and the result are (K, width)."""
        gates = self.gate(torch.cat([embeddings, visual], dim=1)).sigmoid()
        moved = embeddings.add(gates * visual, alpha=self.sign)
        return self.norm(moved + self.residual(moved))


@RELATION_MODEL_REGISTRY.register()
class PENet(Baseline):
    """An entity is its class's prototype plus what is particular to it. So is a relation.

    The logits are the cosines between a relation and the predicates' prototypes; there is no
    prior. Without appearance, an entity's position is what is particular to it.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__(cfg, inputs)
        head = cfg.MODEL.RELATION_HEAD
        width, embed_dim = head.PREDICATE.FUSION_DIM, head.BASELINE.EMBED_DIM
        dropout = head.BASELINE.DROPOUT
        self.object_hidden = nn.Linear(self.input_dim, head.NODE_DIM)
        self.object_classifier = ObjectClassifier(cfg)

        self.roles = nn.Linear(self.appearance_dim or POSITION_DIM, 2 * width)
        self.to_semantic = _two_layers(width, 2 * width, width, dropout)
        self.subject_prototype = _two_layers(embed_dim, width // 2, width)
        self.object_prototype = _two_layers(embed_dim, width // 2, width)
        self.subject_update = GatedUpdate(width, dropout, sign=1)
        self.object_update = GatedUpdate(width, dropout, sign=1)

        self.from_union = nn.Linear(head.UNION.DIM, width)
        self.union_output = nn.Linear(width, width)
        self.relation_update = GatedUpdate(width, dropout, sign=-1)
        self.predicate_embedding = NameEmbedding(cfg, "predicates")
        self.predicate_prototype = _two_layers(embed_dim, width // 2, width)
        self.projection = nn.Sequential(
            nn.ReLU(), nn.Dropout(dropout), _two_layers(width, width, 2 * width)
        )
        self.log_scale = nn.Parameter(torch.tensor(-math.log(INITIAL_TEMPERATURE)))
        for part in (self.to_semantic, self.relation_update, self.projection):
            use_wide_linears(part)

    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        """The features are each entity as a subject, and then as an object."""
        inputs = self.object_inputs(objects)
        logits = self.object_classifier.classify(self.object_hidden(inputs), objects.logits)
        labels = self.label_embedding(choose_labels(logits, objects.given_classes))

        particular = self.appearance(objects) if self.appearance_dim else inputs[:, -POSITION_DIM:]
        as_subject, as_object = self.roles(particular).chunk(2, dim=1)
        entities = [
            self.subject_update(self.subject_prototype(labels), self.to_semantic(as_subject)),
            self.object_update(self.object_prototype(labels), self.to_semantic(as_object)),
        ]

        prototypes = self.projection(self.predicate_prototype(self.predicate_embedding.weight))
        extras = {"prototypes": full_precision(prototypes)}
        features = torch.cat(entities, dim=1)
        return ObjectsInContext(features, logits, extras=extras, batch=objects)

    def describe_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        subjects, objects = encoded.features.chunk(2, dim=1)
        ends = fuse(
            subjects.index_select(0, pairs.ends[:, 0]), objects.index_select(0, pairs.ends[:, 1])
        )
        unions = self.union_features(encoded, pairs).project(self.from_union).dense()
        visual = self.to_semantic(self.union_output(unions.relu()))
        return full_precision(self.projection(self.relation_update(ends, visual)))

    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        return self._match(self.describe_pairs(encoded, pairs), encoded.extras["prototypes"])

    def predicate_losses(
        self, encoded: EncodedObjects, pairs: Pairs, predicates: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        relations, prototypes = self.describe_pairs(encoded, pairs), encoded.extras["prototypes"]
        logits = self._match(relations, prototypes)
        with torch.autocast(logits.device.type, enabled=False):
            distance_losses = _distance_losses(relations, prototypes, predicates)
            return {
                "loss_predicate": weighted_cross_entropy(logits, predicates, weights),
                "loss_predicate_distance": (distance_losses * weights).sum(),
                "loss_prototype_similarity": _prototype_similarity(prototypes),
                "loss_prototype_distance": _prototype_crowding(prototypes),
            }

    def _match(self, relations: Tensor, prototypes: Tensor) -> Tensor:
        """Return the (S, R + 1) logits. The scale would magnify the rounding of bf16."""
        with torch.autocast(relations.device.type, enabled=False):
            return F.normalize(relations) @ F.normalize(prototypes).T * self.log_scale.exp()


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return (A, B) for (A, D) and (B, D) rows, without building (A, B, D) differences."""
    return first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T


def _distance_losses(relations: Tensor, prototypes: Tensor, predicates: Tensor) -> Tensor:
    """Return the (S,) triplet losses of (S, D) relations, whose true `predicates` are (S,)."""
    distances = _squared_distances(relations, prototypes)
    to_true = distances.gather(1, predicates[:, None])[:, 0]
    to_others = distances.scatter(1, predicates[:, None], math.inf)
    nearest = to_others.topk(min(NEAREST_OTHERS, len(prototypes) - 1), largest=False).values
    return (to_true - nearest.mean(dim=1) + RELATION_MARGIN).relu()


def _prototype_similarity(prototypes: Tensor) -> Tensor:
    """Return the L2,1 norm of the prototypes' cosines, divided by their number."""
    directions = F.normalize(prototypes)
    cosines = directions @ directions.detach().T
    return cosines.norm(dim=1).sum() / cosines.numel()


def _prototype_crowding(prototypes: Tensor) -> Tensor:
    """Return by how much, on average, a prototype is nearer to the next than the margin."""
    distances = _squared_distances(prototypes, prototypes.detach())
    is_itself = torch.eye(len(prototypes), dtype=torch.bool, device=prototypes.device)
    nearest = distances.masked_fill(is_itself, math.inf).amin(dim=1)
    return (PROTOTYPE_MARGIN - nearest).relu().mean()
