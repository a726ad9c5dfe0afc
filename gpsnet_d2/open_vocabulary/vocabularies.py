"""The vocabularies that a model has learnt, and choosing the names that it answers in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from gpsnet_d2.d2.catalog import set_vocabulary
from gpsnet_d2.errors import GPSNetError, nearest
from gpsnet_d2.graph.graph_file import read_vocabulary
from gpsnet_d2.graph.vocabulary import Vocabulary, distinct_spellings, fold, joint_vocabulary
from gpsnet_d2.label_graph.graph import LabelGraph

ARCHITECTURE = "OpenVocabularyModel"
EVERYDAY = "everyday"
SHIPPED = (EVERYDAY, "vrd", "vg150")
# The vocabulary of a model that was trained from the start on other names than the shipped ones.
CUSTOM = "custom"
# Each name costs one pass of the text encoder, and one column of every token's logits.
MAX_OBJECT_NAMES = 20_000


@dataclass(frozen=True)
class Learnt:
    """A vocabulary that the model has weights for.

    Attributes:
        extends: for the names of a fine-tuning, the vocabulary that they were added to. One
            fine-tuning has an entry of the same `name` for each set of predicates in its data.
    """

    name: str
    names: Vocabulary
    extends: str = ""

    def to_setting(self) -> dict[str, Any]:
        """Return an entry of MODEL.OPEN_VOCABULARY.LEARNT."""
        return {
            "name": self.name,
            "extends": self.extends,
            "objects": list(self.names.objects),
            "predicates": list(self.names.predicates),
        }


@dataclass(frozen=True)
class Source:
    """The names of a data set or of a request, and the learnt vocabulary that answers in them."""

    base: str
    names: Vocabulary


def is_open(cfg: CfgNode) -> bool:
    """Say whether the config's model takes any object names."""
    return cfg.MODEL.META_ARCHITECTURE == ARCHITECTURE


@cache
def shipped_graph(name: str, kind: str) -> LabelGraph:
    """Return the hierarchy of a shipped vocabulary's "objects" or "predicates"."""
    return LabelGraph.load(f"{name}_{kind}")


@cache  # a model asks whenever it changes its names, which training does at every step
def shipped_concepts(name: str, kind: str) -> Mapping[str, tuple[str, ...]]:
    """Return the ancestors of each name in a `shipped_graph`, finest first."""
    return shipped_graph(name, kind).concepts()


def shipped_vocabulary(name: str) -> Vocabulary:
    objects = shipped_graph(name, "objects").layers["class"]
    predicates = shipped_graph(name, "predicates").layers["predicate"]
    return Vocabulary(objects, predicates)


def known_concepts(base: str, kind: str, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return each name's ancestors in the hierarchy of `base`, if it has any, finest first."""
    concepts = shipped_concepts(base, kind) if base in SHIPPED else {}
    return {name: concepts.get(fold(name), ()) for name in names}


def learnt_vocabularies(cfg: CfgNode) -> list[Learnt]:
    """Return the model's vocabularies, in the order of its weights. Fine-tunings come last."""
    learnt = []
    for entry in cfg.MODEL.OPEN_VOCABULARY.LEARNT:
        names = Vocabulary(tuple(entry["objects"]), tuple(entry["predicates"]))
        learnt.append(Learnt(entry["name"], names, entry["extends"]))
    if not learnt:
        raise GPSNetError(
            "the config does not say what the model knows: call configure_for_data(cfg), or take "
            'it from config_from_checkpoint(path) or get_config("starter", trained=True)'
        )
    return learnt


def trainable(learnt: Sequence[Learnt]) -> list[int]:
    """Return the places of the vocabularies that train: the last fine-tuning's, or all."""
    last = learnt[-1]
    return [n for n, part in enumerate(learnt) if part.name == last.name or not last.extends]


def base_names(learnt: Sequence[Learnt]) -> list[str]:
    """Return the names of the vocabularies that one can choose, with the default first."""
    names = [part.name for part in learnt if not part.extends]
    preferred = [part.extends for part in reversed(learnt)] + [CUSTOM, EVERYDAY]
    return list(dict.fromkeys(name for name in preferred + names if name in names))


def with_fine_tunings(learnt: Sequence[Learnt], base: str) -> Vocabulary:
    """Return the names of the vocabulary `base`, followed by those that were added to it."""
    return joint_vocabulary(part.names for part in learnt if base in (part.name, part.extends))


def closest_base(learnt: Sequence[Learnt], predicates: Sequence[str]) -> str:
    """Return the vocabulary that knows the most of `predicates`, and the default in a tie."""

    def count_unknown(base: str) -> int:
        return len(with_fine_tunings(learnt, base).predicate_index.unknown(predicates))

    return min(base_names(learnt), key=count_unknown)


def choose_names(
    cfg: CfgNode, vocabulary: str | Path | None = None, objects: Sequence[str] | None = None
) -> None:
    """Set the names that the config's model answers in. Build the model afterwards.

    Args:
        vocabulary: one that the model has learnt, or a vocabulary.json. None is its default.
        objects: names that replace the vocabulary's object names.
    """
    learnt = learnt_vocabularies(cfg)
    bases = base_names(learnt)
    base = bases[0] if vocabulary is None else str(vocabulary).lower()
    if base in bases:
        names = with_fine_tunings(learnt, base)
    else:
        base, names = _read_names(Path(str(vocabulary)), learnt)
    if objects is not None:
        names = Vocabulary(_object_names(objects), names.predicates)
    set_names(cfg, base, names)


def set_names(cfg: CfgNode, base: str, names: Vocabulary) -> None:
    """Make the config's model answer in `names`, with the weights of the vocabulary `base`."""
    if not 0 < len(names.objects) <= MAX_OBJECT_NAMES:
        raise GPSNetError(f"{len(names.objects)} object names; give 1 to {MAX_OBJECT_NAMES}")
    set_vocabulary(cfg, names)
    model = cfg.MODEL
    model.OPEN_VOCABULARY.BASE = base
    model.LABEL_GRAPH.OBJECTS = model.LABEL_GRAPH.PREDICATES = ""
    if base in SHIPPED:  # a hierarchy serves only if it has every name
        shipped = shipped_vocabulary(base)
        if not shipped.object_index.unknown(names.objects):
            model.LABEL_GRAPH.OBJECTS = f"{base}_objects"
        if not shipped.predicate_index.unknown(names.predicates):
            model.LABEL_GRAPH.PREDICATES = f"{base}_predicates"


def _read_names(path: Path, learnt: Sequence[Learnt]) -> tuple[str, Vocabulary]:
    """Read a vocabulary.json, and find the learnt vocabulary that knows its predicates."""
    if not path.expanduser().is_file():
        choices = ", ".join(base_names(learnt))
        raise GPSNetError(f"the vocabulary {str(path)!r} is neither a file nor one of {choices}")
    names = read_vocabulary(path.expanduser())
    if not (names.objects and names.predicates):
        raise GPSNetError(f"{path}: it needs at least one object name and one predicate")
    base = closest_base(learnt, names.predicates)
    known = with_fine_tunings(learnt, base)
    unknown = known.predicate_index.unknown(names.predicates)
    if unknown:
        raise GPSNetError(
            f"{path}: the predicate {unknown[0]!r} is not in the vocabulary {base}; "
            f"{nearest(unknown[0], known.predicates)}. Any object name works, but a new "
            "predicate needs fine-tuning"
        )
    return base, names


def _object_names(objects: Sequence[str]) -> tuple[str, ...]:
    """Return a user's names without blank ones, and each in only its first spelling."""
    if isinstance(objects, str) or not all(isinstance(name, str) for name in objects):
        raise GPSNetError(f"objects must be a list of names, not {objects!r:.60}")
    names = distinct_spellings(name.strip() for name in objects if name.strip())
    if not names:
        raise GPSNetError("objects is empty; give at least one name")
    return tuple(names)
