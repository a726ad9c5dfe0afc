"""What the baselines share: their view of an object, their labels and their union features."""

import copy
from dataclasses import dataclass
from typing import Literal

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.layers.named_rows import NamedRows
from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.relations.baselines.word_vectors import name_vectors
from gpsnet_d2.relations.model import RelationInputs, RelationModel
from gpsnet_d2.relations.pairs import UnionFeatures
from gpsnet_d2.relations.records import EncodedObjects, ObjectBatch, Pairs
from gpsnet_d2.relations.union_features import UnionEncoder

POSITION_DIM = 128


@dataclass(kw_only=True)
class ObjectsInContext(EncodedObjects):
    """It keeps the batch, so that only the pairs that are scored have their union box pooled."""

    batch: ObjectBatch


class NameEmbedding(nn.Embedding):
    """A vector for each of the `objects` or `predicates`, and a last one that has no name."""

    def __init__(self, cfg: CfgNode, names: Literal["objects", "predicates"]) -> None:
        model = cfg.MODEL
        is_for_objects = names == "objects"
        count = (
            model.ROI_HEADS.NUM_CLASSES if is_for_objects else model.RELATION_HEAD.NUM_PREDICATES
        )
        super().__init__(count + 1, model.RELATION_HEAD.BASELINE.EMBED_DIM)
        self.rows = NamedRows(names)
        if model.WORD_VECTORS:
            vectors = name_vectors(cfg)
            listed = model.OBJECT_NAMES if is_for_objects else model.PREDICATE_NAMES
            for row, name in zip(self.weight.data, listed, strict=False):
                if name in vectors:
                    row.copy_(vectors[name])

    def named_rows(self) -> dict[str, NamedRows]:
        return {"weight": self.rows}


class ObjectClassifier(nn.Linear):
    """Gives the C + 1 class logits, alone or on top of the detector's."""

    def __init__(self, cfg: CfgNode) -> None:
        head = cfg.MODEL.RELATION_HEAD
        super().__init__(head.NODE_DIM, cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1)
        self.adds = head.BASELINE.ADD_DETECTOR_LOGITS
        if self.adds:
            nn.init.zeros_(self.weight)
            nn.init.zeros_(self.bias)

    def classify(self, features: Tensor, detector_logits: Tensor) -> Tensor:
        """Return the (N, C + 1) logits of (N, D) features."""
        logits = full_precision(self(features))
        return logits + detector_logits if self.adds else logits

    def named_rows(self) -> dict[str, NamedRows]:
        return {"": NamedRows("objects")}


class PredicateClassifier(nn.Linear):
    """Gives the R + 1 predicate logits."""

    def __init__(self, cfg: CfgNode, width: int) -> None:
        super().__init__(width, cfg.MODEL.RELATION_HEAD.NUM_PREDICATES + 1)
        nn.init.xavier_normal_(self.weight)
        nn.init.zeros_(self.bias)

    def named_rows(self) -> dict[str, NamedRows]:
        return {"": NamedRows("predicates")}


class Baseline(RelationModel):
    """A relation model that reads an object as [appearance; embedded class scores; position].

    Attributes:
        appearance_dim: A, which is 0 without appearance.
        input_dim: the width of `object_inputs`.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__(cfg, inputs)
        if inputs.object_graph or inputs.predicate_graph:
            raise GPSNetError(
                f"{type(self).__name__} cannot use a label graph: "
                'set MODEL.LABEL_GRAPH.OBJECTS and MODEL.LABEL_GRAPH.PREDICATES to ""'
            )
        self.score_embedding = NameEmbedding(cfg, "objects")
        self.label_embedding = NameEmbedding(cfg, "objects")
        self.union_encoder = UnionEncoder(cfg, inputs.appearance.maps)
        self.position = self.build_position_layers()
        self.appearance_dim = inputs.appearance.object_dim
        self.input_dim = self.appearance_dim + self.score_embedding.embedding_dim + POSITION_DIM

    def build_position_layers(self) -> nn.Module:
        """Build the layers from the 9 numbers of a box to its embedding."""
        return nn.Sequential(nn.Linear(9, 32), nn.Linear(32, POSITION_DIM), nn.ReLU())

    def appearance(self, objects: ObjectBatch) -> Tensor:
        """Return the (N, A) appearance."""
        if self.appearance_dim and objects.appearance is not None:
            return full_precision(objects.appearance)
        return objects.boxes[:, :0]

    def object_inputs(self, objects: ObjectBatch) -> Tensor:
        """Return (N, input_dim)."""
        classes = objects.class_scores() @ self.score_embedding.weight
        position = self.position(_position_codes(objects.relative_boxes))
        return torch.cat([self.appearance(objects), classes, position], dim=1)

    def union_features(self, encoded: EncodedObjects, pairs: Pairs) -> UnionFeatures:
        """Return u_ij of the S `pairs`."""
        assert isinstance(encoded, ObjectsInContext)
        batch = copy.copy(encoded.batch)
        batch.pairs = pairs.ends
        return self.union_encoder(batch)

    def with_prior(self, logits: Tensor, pairs: Pairs) -> Tensor:
        """Add the frequency bias, if the config has one, to (S, R + 1) logits."""
        prior = self.prior_of(pairs)
        return full_precision(logits) if prior is None else logits + prior


def _position_codes(boxes: Tensor) -> Tensor:
    """Return the (N, 9) size, centre, corners and area of (N, 4) relative boxes, around 0."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sizes / 2
    areas = sizes[:, :1] * sizes[:, 1:]
    return 4 * torch.cat([sizes, centres, boxes, areas], dim=1) - 2
