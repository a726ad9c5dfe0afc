"""Scene-Graph-Benchmark's Transformer head: Motifs with self-attention in place of its LSTMs."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.relations.baselines.common import (
    POSITION_DIM,
    Baseline,
    ObjectClassifier,
    ObjectsInContext,
    PredicateClassifier,
)
from gpsnet_d2.relations.baselines.pair_context import PairContext, project_pairs
from gpsnet_d2.relations.model import RELATION_MODEL_REGISTRY, RelationInputs, choose_labels
from gpsnet_d2.relations.pairs import PairGraph
from gpsnet_d2.relations.records import EncodedObjects, ObjectBatch, Pairs

POSITION_DROPOUT = 0.1


class EncoderLayer(nn.Module):
    """A post-norm Transformer layer. Unlike PyTorch's, it pads the graphs only for attention."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.queries_keys_values = nn.Linear(width, 3 * width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, nodes: Tensor, graph: PairGraph) -> Tensor:
        """Return the next (N, D) features of (N, D) nodes."""
        attended = self.attention_output(self._attend(nodes, graph))
        nodes = self.attention_norm(nodes + self.dropout(attended))
        return self.feed_forward_norm(nodes + self.dropout(self.feed_forward(nodes)))

    def _attend(self, nodes: Tensor, graph: PairGraph) -> Tensor:
        padded = graph.pad(self.queries_keys_values(nodes))
        by_head = padded.unflatten(2, (3 * self.heads, padded.size(2) // (3 * self.heads)))
        queries, keys, values = by_head.transpose(1, 2).chunk(3, dim=1)
        scores = queries @ keys.transpose(2, 3) / queries.size(3) ** 0.5
        # A finite mask keeps the weights of an empty graph finite.
        scores = scores.masked_fill(~graph.present[:, None, None], torch.finfo(scores.dtype).min)
        weights = self.dropout(F.softmax(scores, dim=3))
        return graph.unpad((weights @ values).transpose(1, 2).flatten(2))


class Encoder(nn.Module):
    """Projects the objects to the model's width, and lets those of one graph attend each other."""

    def __init__(self, cfg: CfgNode, input_dim: int, num_layers: int) -> None:
        super().__init__()
        width, settings = cfg.MODEL.RELATION_HEAD.NODE_DIM, cfg.MODEL.RELATION_HEAD.BASELINE
        if settings.ATTENTION_HEADS < 1 or width % settings.ATTENTION_HEADS:
            raise GPSNetError(
                f"MODEL.RELATION_HEAD.BASELINE.ATTENTION_HEADS {settings.ATTENTION_HEADS} "
                f"must divide MODEL.RELATION_HEAD.NODE_DIM {width}"
            )
        self.input = nn.Linear(input_dim, width)
        self.layers = nn.ModuleList(
            EncoderLayer(width, settings.ATTENTION_HEADS, settings.DROPOUT)
            for _ in range(num_layers)
        )

    def forward(self, inputs: Tensor, graph: PairGraph) -> Tensor:
        """Return the (N, D) context of (N, input_dim) objects."""
        nodes = self.input(inputs)
        for layer in self.layers:
            nodes = layer(nodes, graph)
        return nodes


@RELATION_MODEL_REGISTRY.register()
class Transformer(Baseline):
    """One encoder labels the objects, and a second gives the labelled objects edge context.

    A pair's logits read its context times its union features, its context alone, and the prior.
    """

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        super().__init__(cfg, inputs)
        head = cfg.MODEL.RELATION_HEAD
        layers = head.BASELINE.TRANSFORMER_LAYERS
        if len(layers) != 2 or min(layers) < 0:
            raise GPSNetError("MODEL.RELATION_HEAD.BASELINE.TRANSFORMER_LAYERS takes two counts")
        edge_input_dim = self.appearance_dim + head.NODE_DIM + head.BASELINE.EMBED_DIM
        self.object_context = Encoder(cfg, self.input_dim, layers[0])
        self.object_classifier = ObjectClassifier(cfg)
        self.edge_context = Encoder(cfg, edge_input_dim, layers[1])
        self.pair_context = PairContext(head.NODE_DIM, head.UNION.DIM, gain=1.0)
        self.classifier = PredicateClassifier(cfg, head.UNION.DIM)
        self.context_classifier = PredicateClassifier(cfg, 2 * head.NODE_DIM)

    def build_position_layers(self) -> nn.Module:
        return nn.Sequential(
            nn.Linear(9, 32),
            nn.ReLU(),
            nn.Dropout(POSITION_DROPOUT),
            nn.Linear(32, POSITION_DIM),
            nn.ReLU(),
            nn.Dropout(POSITION_DROPOUT),
        )

    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        graph = objects.pair_graph()
        context = self.object_context(self.object_inputs(objects), graph)
        logits = self.object_classifier.classify(context, objects.logits)
        labels = self.label_embedding(choose_labels(logits, objects.given_classes))
        labelled = torch.cat([self.appearance(objects), context, labels], dim=1)
        return ObjectsInContext(self.edge_context(labelled, graph), logits, batch=objects)

    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        roles = self.pair_context.roles(encoded.features)
        context_logits = project_pairs(self.context_classifier, roles, pairs.ends)
        logits = self.classifier(self.describe_pairs(encoded, pairs))
        return self.with_prior(logits + context_logits, pairs)

    def describe_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        unions = self.union_features(encoded, pairs).dense()
        return self.pair_context(encoded.features, pairs.ends) * unions
