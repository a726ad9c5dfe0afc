"""From the predicates that the model scores to those that a data set or a user has."""

from functools import cache, lru_cache

import torch
from torch import Tensor

from gpsnet_d2.files import RESOURCES
from gpsnet_d2.graph.vocabulary import UNKNOWN, NameIndex
from gpsnet_d2.label_graph.graph import LabelGraph
from gpsnet_d2.open_vocabulary.vocabularies import EVERYDAY


@cache
def coarse_predicates() -> dict[str, str]:
    """Return the vague word, such as `on`, that annotators also write for an everyday predicate."""
    graph = LabelGraph.load(RESOURCES / "everyday_coarse_predicates.json")
    return {name: parents[0] for name, parents in graph.concepts().items()}


@lru_cache(64)
def reporting_matrix(
    scored: tuple[str, ...], reported: tuple[str, ...], base: str, coarse_share: float
) -> Tensor:
    """Return (K + 1, R + 1): the chance that each of K predicates is reported as each of R.

    Background is last. A predicate that is not among the `reported` ones goes to its parent, or
    else to background. Under a cross-entropy, both are then partial labels: they say that the
    ground truth is one of several predicates, and not which.

    Args:
        base: the vocabulary of the `scored` predicates. Only `everyday` has parents.
        coarse_share: how often a predicate is reported as its parent although it has a name.
    """
    parents = coarse_predicates() if base == EVERYDAY else {}
    index = NameIndex(reported)
    matrix = torch.zeros(len(scored) + 1, len(reported) + 1)
    matrix[-1, -1] = 1
    for row, name in enumerate(scored):
        column, parent = index[name], index[parents.get(name)]
        if column == UNKNOWN:
            matrix[row, len(reported) if parent == UNKNOWN else parent] = 1
        elif parent == UNKNOWN:
            matrix[row, column] = 1
        else:
            matrix[row, column] = 1 - coarse_share
            matrix[row, parent] = coarse_share
    return matrix
