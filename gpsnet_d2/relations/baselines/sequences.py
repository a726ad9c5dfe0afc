"""The recurrent layers of Neural Motifs, which read each graph's objects in a row."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gpsnet_d2.layers.precision import full_precision
from gpsnet_d2.relations.baselines.common import NameEmbedding, ObjectClassifier
from gpsnet_d2.relations.model import choose_labels
from gpsnet_d2.relations.records import ObjectBatch


class ReadingOrder:
    """Each graph's objects from right to left, interleaved as in a `PackedSequence`.

    Attributes:
        rows: (N,) the batch's rows in that order.
        places: (N,) each row's place in it.
        step_sizes: how many graphs still have an object at each step.
    """

    def __init__(self, objects: ObjectBatch) -> None:
        centres = objects.boxes[:, 0] + objects.boxes[:, 2]
        rows = centres.argsort(descending=True, stable=True)
        graphs, by_graph = objects.graphs[rows].sort(stable=True)
        steps = torch.arange(len(rows), device=rows.device) - torch.searchsorted(graphs, graphs)

        sizes = torch.tensor(objects.sizes, device=rows.device)
        longest_first = sizes.argsort(descending=True, stable=True).argsort()
        self.rows = rows[by_graph][(steps * len(sizes) + longest_first[graphs]).argsort()]
        self.places = self.rows.argsort()
        self.step_sizes: list[int] = steps.bincount(minlength=1).tolist()


class ContextLSTM(nn.Module):
    """A bidirectional LSTM, whose two directions are projected back to one width."""

    def __init__(self, input_dim: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        between_layers = dropout if layers > 1 else 0
        self.lstm = nn.LSTM(input_dim, width, layers, dropout=between_layers, bidirectional=True)
        self.output = nn.Linear(2 * width, width)

    def forward(self, inputs: Tensor, order: ReadingOrder) -> Tensor:
        """Return the (N, width) context of (N, input_dim) objects."""
        inputs = full_precision(inputs)
        if len(inputs):
            sequence = PackedSequence(inputs[order.rows], torch.tensor(order.step_sizes))
        else:  # an LSTM refuses to read nothing, and DDP needs every weight to be used
            sequence = PackedSequence(inputs.sum(dim=0, keepdim=True), torch.tensor([1]))
        with torch.autocast(inputs.device.type, enabled=False):
            states = self.lstm(sequence)[0].data
        return self.output(states[order.places])


class LabelDecoder(nn.Module):
    """A highway LSTM that labels the objects one by one, each knowing the label before it."""

    def __init__(self, cfg: CfgNode, input_dim: int) -> None:
        super().__init__()
        head = cfg.MODEL.RELATION_HEAD
        self.width = head.NODE_DIM
        # Its last row stands for the start of the sequence.
        self.embedding = NameEmbedding(cfg, "objects")
        # The LSTM's four gates, the highway's gate, and the highway itself.
        self.from_input = nn.Linear(input_dim, 6 * self.width)
        self.from_label = nn.Linear(self.embedding.embedding_dim, 6 * self.width, bias=False)
        self.from_state = nn.Linear(self.width, 5 * self.width)
        self.dropout = nn.Dropout(head.BASELINE.DROPOUT)
        self.classifier = ObjectClassifier(cfg)

    def forward(
        self, inputs: Tensor, detector_logits: Tensor, known: Tensor, order: ReadingOrder
    ) -> tuple[Tensor, Tensor]:
        """Return (N, C + 1) logits and (N,) labels, which are the `known` ones where not -1."""
        columns = (self.from_input(inputs), detector_logits, known)
        steps = [column[order.rows].split(order.step_sizes) for column in columns]

        state = memory = detector_logits.new_zeros(order.step_sizes[0], self.width)
        kept_units = self.dropout(torch.ones_like(state))  # the same at every step
        previous = known.new_full((len(state),), self.embedding.num_embeddings - 1)
        logits, labels = [], []
        for projected, step_logits, step_known in zip(*steps, strict=True):
            size = len(projected)
            projected = projected + self.from_label(self.embedding(previous[:size]))
            state, memory = self._step(projected, state[:size], memory[:size])
            state = state * kept_units[:size]
            logits.append(self.classifier.classify(state, step_logits))
            previous = choose_labels(logits[-1], step_known)
            labels.append(previous)
        return torch.cat(logits)[order.places], torch.cat(labels)[order.places]

    def _step(self, projected: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        gates, highway = projected.split([5 * self.width, self.width], dim=1)
        gates = gates + self.from_state(state)
        input_gate, forget_gate, candidate, output_gate, highway_gate = gates.chunk(5, dim=1)
        memory = input_gate.sigmoid() * candidate.tanh() + forget_gate.sigmoid() * memory
        output = output_gate.sigmoid() * memory.tanh()
        return highway + highway_gate.sigmoid() * (output - highway), memory
