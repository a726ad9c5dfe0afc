"""Where the weights of the names in use are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.graph.vocabulary import UNKNOWN, Vocabulary
from gpsnet_d2.label_graph.graph import LabelGraph
from gpsnet_d2.open_vocabulary.aliases import Aliases
from gpsnet_d2.open_vocabulary.vocabularies import Learnt


class NameTable(nn.Module):
    """Holds a row for each object name of each learnt vocabulary. All rows start as zeros."""

    def __init__(self, learnt: Sequence[Learnt], width: int) -> None:
        super().__init__()
        self.parts = nn.ParameterList(torch.zeros(len(x.names.objects), width) for x in learnt)

    def forward(self, rows: Tensor) -> Tensor:
        """Return (C, width) for (C,) rows. The row after the last one is zeros."""
        return F.pad(torch.cat(list(self.parts)), (0, 0, 0, 1))[rows]


@dataclass
class ActiveNames:
    """The C object names and the predicates that the model answers in at present.

    Attributes:
        base: the place of their vocabulary among the learnt ones.
        rows: (C,) in any `NameTable`: what that vocabulary, or a fine-tuning of it, has learnt.
        is_fine_tuned: (C,) whether that row is a fine-tuning's.
        embedding_rows: (C,) in `table`, where any vocabulary's embedding of a name will do.
        new_embeddings: (C, E) of the names that no vocabulary has, and zeros for the others.
        object_graph: a hierarchy whose last layer is the first `num_offered` names.
        num_offered: the model chooses among this many. The others only label given boxes.
        is_for_display: each object is one node, and actions lead. Evaluation turns it off.
    """

    vocabulary: Vocabulary
    base: int
    rows: Tensor
    is_fine_tuned: Tensor
    embedding_rows: Tensor
    table: NameTable
    new_embeddings: Tensor
    aliases: Aliases | None
    object_graph: LabelGraph | None
    num_offered: int
    is_for_display: bool

    def embeddings(self) -> Tensor:
        """Return the (C, E) text embeddings."""
        known = self.table(self.embedding_rows)
        return known + self.new_embeddings.to(known.device)


def table_rows(learnt: Sequence[Learnt], names: Sequence[str], usable: Sequence[bool]) -> Tensor:
    """Return each name's row in a `NameTable`, in the last `usable` vocabulary that has it."""
    *starts, zero_row = accumulate((len(part.names.objects) for part in learnt), initial=0)
    rows = np.full(len(names), zero_row)
    for part, start, is_usable in zip(learnt, starts, usable, strict=True):
        if is_usable:
            numbers = part.names.object_index.numbers(names)
            rows = np.where(numbers == UNKNOWN, rows, start + numbers)
    return torch.from_numpy(rows)


def embed_new_names(
    learnt: Sequence[Learnt], names: Sequence[str], embed: Callable[[Sequence[str]], Tensor]
) -> Tensor:
    """Return (C, E): what `embed` makes of the names that no vocabulary has, and zeros."""
    numbers = np.stack([part.names.object_index.numbers(names) for part in learnt])
    new = np.flatnonzero((numbers == UNKNOWN).all(axis=0))
    embedded = embed([names[number] for number in new.tolist()])
    embeddings = embedded.new_zeros(len(names), embedded.size(1))
    return embeddings.index_copy(0, torch.from_numpy(new), embedded)
