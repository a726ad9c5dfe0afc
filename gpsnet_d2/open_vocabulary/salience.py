"""Ranking `everyday` answers: the main subject and what it does first, and common names."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from gpsnet_d2.files import RESOURCES, read_json
from gpsnet_d2.graph.vocabulary import fold
from gpsnet_d2.open_vocabulary.duplicates import areas
from gpsnet_d2.open_vocabulary.vocabularies import (
    EVERYDAY,
    known_concepts,
    shipped_concepts,
    shipped_vocabulary,
)

# The share of its probability that a relation keeps, by its three names or their concepts.
# Any other name, such as a user's own, keeps it all.
PREDICATE_WEIGHTS = {"geometric": 0.5, "possessive": 0.35}
OBJECT_WEIGHTS = {"body part": 0.4, "vehicle part": 0.4, "sky": 0.4}
SUBJECT_WEIGHTS = OBJECT_WEIGHTS | {"landscape": 0.2, "paving": 0.2}
# It also counts less with this power of its larger box's share of the image.
SIZE_POWER = 0.15
# These predicates need contact, so they keep only this share if their boxes lie further apart
# than this share of the image.
CONTACT_WEIGHTS = dict.fromkeys(("support", "posture", "attire", "hold", "carry", "ride"), 0.2)
CONTACT_GAP = 0.02
# Among hundreds of names, some rare one often fits by chance: a tripod for ski poles. A name is
# rare if it is no scenery, and VRD, VG150 and COCO all lack it.
RARE_NAME_PRIOR = 0.7
SCENERY = ("landscape", "paving")


class Salience:
    """Moves probability from the relations that say little about an image to background.

    All predicates of a pair shrink alike, so its best one stays the same.
    """

    def __init__(self, objects: Sequence[str], predicates: Sequence[str]) -> None:
        self.subjects = _weights(objects, "objects", SUBJECT_WEIGHTS)
        self.objects = _weights(objects, "objects", OBJECT_WEIGHTS)
        self.predicates = _weights(predicates, "predicates", PREDICATE_WEIGHTS)
        self.when_apart = _weights(predicates, "predicates", CONTACT_WEIGHTS)

    def __call__(self, probabilities: Tensor, classes: Tensor, boxes: Tensor) -> Tensor:
        """Weigh (S, K + 1) probabilities by the pairs' (S, 2) classes and (S, 2, 4) boxes."""
        related = probabilities[:, :-1]
        best = related.argmax(dim=1)
        gaps = boxes[:, :, :2].amax(dim=1) - boxes[:, :, 2:].amin(dim=1)
        is_apart = gaps.amax(dim=1) > CONTACT_GAP
        weights = torch.where(is_apart, self.when_apart.to(related.device)[best], 1.0)
        weights = weights * self.predicates.to(related.device)[best]
        weights = weights * self.subjects.to(related.device)[classes[:, 0]]
        weights = weights * self.objects.to(related.device)[classes[:, 1]]
        weights = weights * areas(boxes).amax(dim=1).clamp(1e-6, 1) ** SIZE_POWER
        related = related * weights[:, None]
        return torch.cat([related, 1 - related.sum(dim=1, keepdim=True)], dim=1)


@lru_cache(64)
def name_priors(names: tuple[str, ...]) -> Tensor:
    """Return (C,) factors on the scores of names. Only the whole everyday list has rare ones."""
    concepts = shipped_concepts(EVERYDAY, "objects")
    if not concepts.keys() <= set(names):
        return torch.ones(len(names))
    common = {*shipped_vocabulary("vrd").objects, *shipped_vocabulary("vg150").objects}
    common.update(read_json(RESOURCES / "coco_to_everyday.json", dict[str, str]).values())
    rare = {name for name, (kind, _) in concepts.items() if kind not in SCENERY} - common
    return torch.tensor([RARE_NAME_PRIOR if name in rare else 1.0 for name in names])


def _weights(names: Sequence[str], kind: str, table: dict[str, float]) -> Tensor:
    """Return (N,): the least weight in `table` of each name and its concepts."""
    concepts = known_concepts(EVERYDAY, kind, names)
    weights = []
    for name in names:
        keys = (fold(name), *concepts[name])
        found = [table[key] for key in keys if key in table]
        weights.append(min(found, default=1.0))
    return torch.tensor(weights)
