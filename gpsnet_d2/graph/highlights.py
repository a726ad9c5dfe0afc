"""The few triplets and objects of a prediction that are worth showing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from gpsnet_d2.graph.scene_graph import Graph, SceneGraph

MAX_TRIPLETS = 8
# A confident triplet has this score, and this share of the best one's.
MIN_SCORE = 0.02
MIN_SHARE = 0.15
# Both of its objects have this share of the best object's score. Weaker ones are often misnamed.
MIN_OBJECT_SHARE = 0.3
# These rules need a predicate's concepts, as the shipped hierarchies name them.
# Actions are ranked above their probability, so they need a higher score to be believed.
ACTION = "semantic"
MIN_ACTION_SCORE = 0.06
# A subject rests on one thing, and an object has one wearer or holder.
ONE_FOR_EACH_SUBJECT = frozenset({"support", "posture", "motion"})
ONE_FOR_EACH_OBJECT = frozenset({"attire", "handling", "has"})
# The most triplets that read alike.
MAX_REPEATS = 3
# An object in no triplet is shown if it has this share of the best object's score, and this score.
LONE_OBJECT_SHARE = 0.55
LONE_OBJECT_SCORE = 0.15
MAX_LONE_OBJECTS = 6
# Two boxes are one object if they overlap this much,
SAME_IOU = 0.6
# or if they have one label and this share of the smaller lies in the larger.
SAME_INSIDE = 0.55


def box_overlaps(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU of each two of (N, 4) boxes, and the smaller's share inside, both (N, N)."""
    starts = np.maximum(boxes[:, None, :2], boxes[:, :2])
    ends = np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared = (ends - starts).clip(min=0).prod(axis=2)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).clip(min=np.finfo(float).tiny)
    return shared / (areas[:, None] + areas - shared), shared / np.minimum(areas[:, None], areas)


def _duplicates(graph: SceneGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, N) twice: whether two rows are probably one object, and whether they might be.

    Objects with a score of 1, or none, were given, and are never taken for each other.
    """
    iou, inside = box_overlaps(graph.boxes)
    labels = np.array(graph.labels, object)
    alike = labels[:, None] == labels
    same = (iou > SAME_IOU) | (alike & (inside > SAME_INSIDE))
    scores = _object_scores(graph)
    doubtful = ((scores[:, None] < 1) | (scores < 1)) & ~np.eye(len(same), dtype=bool)
    return same & doubtful, alike & (iou > 0) & doubtful


def _object_scores(graph: SceneGraph) -> np.ndarray:
    """Return (N,) scores, with 1 for an object that has none."""
    if graph.object_scores is None:
        return np.ones(len(graph.boxes))
    return np.nan_to_num(graph.object_scores, nan=1)


def distinct_rows(graph: SceneGraph) -> Iterator[int]:
    """Yield the relations, best first, that repeat neither a better one's pair nor its objects."""
    if graph.relation_scores is None:
        yield from range(len(graph.pairs))
        return
    same, touching = _duplicates(graph)
    used, joined = np.zeros(len(same), bool), np.zeros_like(same)
    for row in np.argsort(-graph.relation_scores, kind="stable").tolist():
        subject, object_ = pair = graph.pairs[row]
        # Two touching hats on one person are one hat.
        rivals = (same[pair] & used | touching[pair] & joined[pair[::-1]]) & ~used[pair, None]
        if graph.labels[subject] != graph.labels[object_]:
            rivals[:, pair] = False  # a coat can fill the box of its wearer
        elif same[subject, object_]:
            continue
        if not (rivals.any() or joined[subject, object_]):
            used[pair] = joined[pair, pair[::-1]] = True
            yield row


def highlights(graph: Graph, limit: int = MAX_TRIPLETS) -> Graph:
    """Return the graph with all its objects, but only its confident and distinct triplets."""
    rows = distinct_rows(graph)
    if graph.relation_scores is not None:
        is_confident = _are_confident(graph, graph.relation_scores)
        rows = _consistent_rows(graph, (row for row in rows if is_confident[row]))
    return graph.select_relations(list(islice(rows, limit)))


def _are_confident(graph: SceneGraph, scores: np.ndarray) -> np.ndarray:
    """Return (E,): whether each relation and both of its objects score well enough to be shown."""
    object_scores = _object_scores(graph)
    is_sure = object_scores >= MIN_OBJECT_SHARE * object_scores.max(initial=0)
    is_action = [ACTION in concepts for concepts in _relation_concepts(graph)]
    least = np.where(is_action, MIN_ACTION_SCORE, MIN_SCORE)
    is_high = (scores >= least) & (scores >= MIN_SHARE * scores.max(initial=0))
    return is_high & is_sure[graph.pairs].all(axis=1)


def _consistent_rows(graph: SceneGraph, rows: Iterable[int]) -> Iterator[int]:
    """Yield the rows that contradict no earlier one, such as by giving a hat a second wearer."""
    concepts, triplets = _relation_concepts(graph), graph.triplets()
    supported: set[int] = set()
    held: set[int] = set()
    repeats: Counter[tuple[str | None, ...]] = Counter()
    for row in rows:
        subject, object_ = graph.pairs[row].tolist()
        supports = not ONE_FOR_EACH_SUBJECT.isdisjoint(concepts[row])
        names = (*concepts[row], graph.predicates[row]) if concepts[row] else ()
        holds = not ONE_FOR_EACH_OBJECT.isdisjoint(names)
        if (supports and subject in supported) or (holds and object_ in held):
            continue
        if concepts[row] and repeats[triplets[row]] == MAX_REPEATS:
            continue
        if supports:
            supported.add(subject)
        if holds:
            held.add(object_)
        repeats[triplets[row]] += 1
        yield row


def _relation_concepts(graph: SceneGraph) -> Sequence[Sequence[str]]:
    return graph.relation_concepts or [()] * len(graph.pairs)


def confident_objects(graph: SceneGraph) -> list[int]:
    """Return the objects to show: those of the highlights, then confident ones without any.

    Given objects, whose score is 1 or missing, are all shown.
    """
    rows = list(dict.fromkeys(highlights(graph).pairs.flatten().tolist()))
    most = len(rows) + MAX_LONE_OBJECTS
    scores = _object_scores(graph)
    least = max(LONE_OBJECT_SCORE, LONE_OBJECT_SHARE * scores.max(initial=0))
    same, _ = _duplicates(graph)
    for row in np.argsort(-scores, kind="stable").tolist():
        is_confident = scores[row] >= least and len(rows) < most
        is_wanted = scores[row] >= 1 or (is_confident and not same[row, rows].any())
        if is_wanted and row not in rows:
            rows.append(row)
    return rows
