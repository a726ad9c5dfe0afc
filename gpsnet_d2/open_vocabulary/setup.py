"""Fitting an open-vocabulary model to its training and test sets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from detectron2.config import CfgNode

from gpsnet_d2.d2.catalog import load_registered, training_sets
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.scene_graph import SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary, fold, joint_vocabulary
from gpsnet_d2.open_vocabulary.model import OpenVocabularyModel
from gpsnet_d2.open_vocabulary.vocabularies import (
    CUSTOM,
    SHIPPED,
    Learnt,
    Source,
    base_names,
    choose_names,
    closest_base,
    is_open,
    learnt_vocabularies,
    set_names,
    shipped_vocabulary,
    trainable,
    with_fine_tunings,
)

logger = logging.getLogger(__name__)


def configure_vocabularies(cfg: CfgNode, trained: CfgNode | None, *, training: bool) -> None:
    """Set the vocabularies that the model has weights for, and answer in its default one.

    Args:
        trained: the config of MODEL.WEIGHTS, if it has one.
    """
    if trained is not None and not is_open(trained):
        raise GPSNetError(
            f"{cfg.MODEL.WEIGHTS} is a {trained.MODEL.META_ARCHITECTURE}, not an "
            f"{cfg.MODEL.META_ARCHITECTURE}. Use the config.yaml of its own run, or "
            "configs/vrd/cpu_DINOv2_B.yaml if it comes from that recipe; add MODEL.FINE_TUNE True "
            "for other names"
        )
    learnt = [] if trained is None else learnt_vocabularies(trained)
    if training or not learnt:
        if not training_sets(cfg):
            raise GPSNetError("DATASETS.TRAIN is empty")
        vocabularies = [load_registered(name).vocabulary for name in training_sets(cfg)]
        if not learnt:
            learnt = _from_the_start(vocabularies)
        elif cfg.MODEL.FINE_TUNE:
            learnt += _fine_tuning(learnt, vocabularies)
    if not _has_trunk_to_keep(cfg, trained):
        cfg.MODEL.OPEN_VOCABULARY.FREEZE_TRUNK = False
    cfg.MODEL.OPEN_VOCABULARY.LEARNT = [part.to_setting() for part in learnt]
    choose_names(cfg)
    if training:
        training_sources(cfg)  # it refuses data whose names no vocabulary can learn


def training_sources(cfg: CfgNode) -> list[Source]:
    """Return the names of each training set, and the vocabulary that it trains."""
    learnt = learnt_vocabularies(cfg)
    parts = [learnt[number] for number in trainable(learnt)]
    sources = []
    for name in training_sets(cfg):
        names = load_registered(name).vocabulary
        part = next((part for part in parts if _belongs_to(part, names)), None)
        if part is None:
            raise GPSNetError(
                f"{cfg.MODEL.WEIGHTS} was trained on other names than {name} has. To start from "
                "it all the same, set MODEL.FINE_TUNE True"
            )
        sources.append(Source(part.extends or part.name, names))
    return sources


def prepare_for_training(model: OpenVocabularyModel, cfg: CfgNode) -> None:
    """Embed the new names, count the predicates, and note whose labels are learnt."""
    model.sources = training_sources(cfg)
    model.embed_learnt_names()
    datasets = [load_registered(name) for name in training_sets(cfg)]
    if not any(len(graph.pairs) for dataset in datasets for graph in dataset.graphs):
        raise GPSNetError(f"{', '.join(training_sets(cfg))}: there are no relations to train on")
    for number in trainable(model.learnt):
        part = model.learnt[number]
        graphs = [
            graph
            for dataset, source in zip(datasets, model.sources, strict=True)
            if source.base == (part.extends or part.name)
            for graph in dataset.graphs
        ]
        counts = Counter(fold(name) for graph in graphs for name in graph.predicates)
        log_counts = torch.tensor([counts[fold(name)] for name in part.names.predicates]).log1p()
        earlier = model.relation_head.prior.log_parts[number]
        earlier.copy_(earlier.cpu().maximum(log_counts))
        # Users' files often share names such as 1.jpg between training and testing.
        if part.name in SHIPPED:
            model.trained_images.add(graphs)


def in_names_of(cfg: CfgNode, dataset: SceneGraphDataset) -> CfgNode:
    """Return a copy of `cfg` that answers in a test set's names, as far as it knows them."""
    learnt = learnt_vocabularies(cfg)
    base, labelled_with = _vocabulary_of_test_set(learnt, dataset.vocabulary)
    wanted = dataset.vocabulary
    if not dataset.declared:  # it may use only some of its names, and the rest must compete
        wanted = joint_vocabulary([labelled_with, wanted])
    known = with_fine_tunings(learnt, base).predicate_index
    unknown = known.unknown(wanted.predicates)
    predicates = tuple(name for name in wanted.predicates if not known.unknown([name]))
    if not predicates:
        raise GPSNetError(f"the model knows none of the test set's predicates: {unknown}")
    if unknown:
        logger.warning("The model lacks these predicates, which count as missed: %s", unknown)
    cfg = cfg.clone()
    cfg.defrost()
    set_names(cfg, base, Vocabulary(wanted.objects, predicates))
    return cfg


def _vocabulary_of_test_set(learnt: Sequence[Learnt], names: Vocabulary) -> tuple[str, Vocabulary]:
    """Return the vocabulary that answers a test set, and the names that it was labelled in."""
    bases = [part for part in learnt if not part.extends]
    for part in bases:
        if _same_predicates(part.names, names):
            return part.name, part.names
    base = learnt[-1].extends
    if base:
        return base, joint_vocabulary([part.names for part in learnt if part.extends == base])
    for part in sorted(bases, key=lambda part: (part.name != CUSTOM, len(part.names.objects))):
        if not part.names.unknown(names):
            return part.name, part.names
    return closest_base(learnt, names.predicates), names


def _has_trunk_to_keep(cfg: CfgNode, trained: CfgNode | None) -> bool:
    """Say whether an earlier run trained GPS-Net. A resumed run does as it did before."""
    if trained is None:
        return False
    is_resumed = training_sets(trained) == training_sets(cfg)
    return trained.MODEL.OPEN_VOCABULARY.FREEZE_TRUNK or not is_resumed


def _from_the_start(vocabularies: Sequence[Vocabulary]) -> list[Learnt]:
    """Group the training sets: by the shipped vocabulary whose predicates they use, or as one."""
    groups: dict[str, Vocabulary] = {}
    for names in vocabularies:
        shipped = [name for name in SHIPPED if _same_predicates(shipped_vocabulary(name), names)]
        if shipped:
            groups[shipped[0]] = shipped_vocabulary(shipped[0])
        else:
            groups[CUSTOM] = joint_vocabulary([groups.get(CUSTOM, names), names])
    return [Learnt(name, groups[name]) for name in (*SHIPPED, CUSTOM) if name in groups]


def _fine_tuning(learnt: Sequence[Learnt], vocabularies: Sequence[Vocabulary]) -> list[Learnt]:
    """Add the names to the default vocabulary, or to one whose very predicates they have."""
    names = joint_vocabulary(vocabularies)
    bases = [part.name for part in learnt if not part.extends]
    alike = [base for base in bases if _same_predicates(with_fine_tunings(learnt, base), names)]
    base = alike[0] if alike else base_names(learnt)[0]
    # One file says nothing of another's predicates, so those must not reach its classes.
    groups = defaultdict(list)
    for vocabulary in vocabularies:
        groups[frozenset(fold(name) for name in vocabulary.predicates)].append(vocabulary)
    number = len({part.name for part in learnt if part.extends}) + 1
    return [
        Learnt(f"fine-tuning {number}", joint_vocabulary(group), base) for group in groups.values()
    ]


def _belongs_to(part: Learnt, names: Vocabulary) -> bool:
    if part.name in SHIPPED:  # its graphs may have any objects
        return _same_predicates(part.names, names)
    return not part.names.unknown(names)


def _same_predicates(first: Vocabulary, second: Vocabulary) -> bool:
    return {fold(name) for name in first.predicates} == {fold(name) for name in second.predicates}
