"""The few triplets of a prediction that are worth showing."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gpsnet_d2.structures.scene_graph import Graph, SceneGraph

MAX_TRIPLETS = 8
# A confident triplet has this score, and this share of the best one's.
MIN_SCORE = 0.01
MIN_SHARE = 0.15
# Two boxes are one object if they overlap this much,
SAME_IOU = 0.6
# or if they have one label and this share of the smaller lies in the larger.
SAME_INSIDE = 0.55


def _duplicates(graph: SceneGraph) -> np.ndarray:
    """(N, N) whether two different rows are probably one object."""
    boxes, labels = graph.boxes, np.array(graph.labels, object)
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )
    shared, areas = sides.clip(min=0).prod(axis=2), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    same = shared > SAME_IOU * (areas[:, None] + areas - shared)
    same |= (labels[:, None] == labels) & (shared > SAME_INSIDE * np.minimum(areas[:, None], areas))
    np.fill_diagonal(same, False)
    return same


def distinct_rows(graph: SceneGraph) -> Iterator[int]:
    """The relations, best first, that repeat no better one's pair, nor its object in another box.

    Objects with a score of 1, or none, were given, and are never taken for each other.
    """
    if graph.relation_scores is None:
        yield from range(len(graph.pairs))
        return
    same = _duplicates(graph)
    scores = np.ones(len(same)) if graph.object_scores is None else graph.object_scores
    same &= (scores[:, None] < 1) | (scores < 1)
    used, joined = np.zeros(len(same), bool), set()
    for row in np.argsort(-graph.relation_scores, kind="stable").tolist():
        pair = graph.pairs[row]
        rivals = same[pair] & used & ~used[pair, None]
        if graph.labels[pair[0]] != graph.labels[pair[1]]:
            rivals[:, pair] = False  # a coat can fill the box of its wearer
        elif same[tuple(pair)]:
            continue
        if not rivals.any() and frozenset(pair) not in joined:
            used[pair] = True
            joined.add(frozenset(pair))
            yield row


def confident_score(graph: SceneGraph) -> float:
    if graph.relation_scores is None:
        return 0
    return max(MIN_SCORE, MIN_SHARE * graph.relation_scores.max(initial=0))


def highlights(graph: Graph, limit: int = MAX_TRIPLETS) -> Graph:
    """The graph with only its confident triplets, and without near-duplicates."""
    scores, least = graph.relation_scores, confident_score(graph)
    rows = (row for row in distinct_rows(graph) if scores is None or scores[row] >= least)
    return graph.select_relations(list(islice(rows, limit)))
