"""The names of object classes and predicates, and their numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpsnet_d2.graph.symmetry import is_known_to_mirror, swap_sides

UNKNOWN = -1


def fold(name: str) -> str:
    """Return the form in which two spellings of one name agree: `Next_To` and `next to`."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def distinct_spellings(names: Iterable[str]) -> list[str]:
    """Return each name once, in its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(fold(name), name)
    return list(spellings.values())


class NameIndex(dict[str | None, int]):
    """Maps names to numbers. Another spelling is UNKNOWN unless it fits exactly one name."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(names))
        self._folded: dict[str, int] = {}
        for number, name in enumerate(names):
            self._folded[fold(name)] = UNKNOWN if fold(name) in self._folded else number

    def __missing__(self, name: str | None) -> int:
        self[name] = UNKNOWN if name is None else self._folded.get(fold(name), UNKNOWN)
        return self[name]

    def numbers(self, names: Iterable[str | None]) -> np.ndarray:
        """Return the (N,) numbers of N names."""
        return np.fromiter(map(self.__getitem__, names), np.int64)

    def unknown(self, names: Iterable[str | None]) -> list[str]:
        """Return the names that are not here, sorted, each in its commonest spelling."""
        counts = Counter(name for name in names if name is not None)
        commonest_first = sorted(counts, key=lambda name: (-counts[name], name))
        return sorted(distinct_spellings(name for name in commonest_first if self[name] == UNKNOWN))


def mirror_numbers(names: Sequence[str], symmetric: Collection[str] = ()) -> np.ndarray:
    """Return the (N,) number of the name that each name becomes in a mirrored image.

    Left and right swap, and a name made of words that are known to be symmetric stays. Any other
    name, such as `east of`, is UNKNOWN, and an image that has it must not be flipped.

    Args:
        symmetric: further names that the user knows a mirror not to change; `*` stands for all.
            Among these too, left and right swap if the list has both.
    """
    index = NameIndex(names)
    vouched_for = {fold(name) for name in symmetric}
    numbers = np.full(len(names), UNKNOWN, np.int64)
    for number, name in enumerate(names):
        opposite = index[swap_sides(name)]
        if fold(name) in vouched_for:
            numbers[number] = number if opposite == UNKNOWN else opposite
        elif "*" in vouched_for or is_known_to_mirror(name):
            numbers[number] = opposite
    return numbers


@dataclass(frozen=True)
class Vocabulary:
    """Names in the order of the model's outputs. Background is in neither list."""

    objects: tuple[str, ...]
    predicates: tuple[str, ...]

    @cached_property
    def object_index(self) -> NameIndex:
        return NameIndex(self.objects)

    @cached_property
    def predicate_index(self) -> NameIndex:
        return NameIndex(self.predicates)

    def extended(self, objects: Iterable[str | None], predicates: Iterable[str]) -> "Vocabulary":
        """Return this vocabulary, followed by those of the given names that it lacks."""
        return Vocabulary(
            (*self.objects, *self.object_index.unknown(objects)),
            (*self.predicates, *self.predicate_index.unknown(predicates)),
        )

    def unknown(self, other: "Vocabulary") -> list[str]:
        """Return the object names of `other` that this one lacks, and then such predicates."""
        objects = self.object_index.unknown(other.objects)
        return objects + self.predicate_index.unknown(other.predicates)

    def difference(self, other: "Vocabulary") -> str | None:
        """Describe the first way in which the two differ, or return None if they agree."""
        for kind, ours, theirs in (
            ("object class", self.objects, other.objects),
            ("predicate", self.predicates, other.predicates),
        ):
            for number, (our, their) in enumerate(zip(ours, theirs, strict=False)):
                if fold(our) != fold(their):
                    return f"{kind} {number} is {our!r} against {their!r}"
            if len(ours) != len(theirs):
                return f"{len(ours)} against {len(theirs)} {kind} names"
        return None


def joint_vocabulary(vocabularies: Iterable[Vocabulary]) -> Vocabulary:
    """Return the names of the first vocabulary, followed by those that each later one adds."""
    joint, *others = vocabularies
    for other in others:
        joint = joint.extended(other.objects, other.predicates)
    return joint
