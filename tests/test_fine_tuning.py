"""Fine-tuning keeps what a checkpoint knows of the names that it shares with the new data."""

from dataclasses import replace

import numpy as np
import pytest

from gpsnet_d2 import SceneGraphPredictor, config_from_checkpoint, configure_for_data, write_graphs
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.graph.graph_file import write_vocabulary
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.jobs.runs import train
from tests.helpers import RATE_ZERO, RELEASED, SMALL_RUN, override

REORDERED = Vocabulary(VOCABULARY.objects[::-1], VOCABULARY.predicates[::-1])


def fine_tuned(weights, vocabulary, folder):
    """After two steps at learning rate 0, on one image with one relation."""
    graph = load_registered("small_train").graphs[0].select_relations([0])
    write_graphs(folder / "train.jsonl", [replace(graph, file_name=graph.path)])
    write_vocabulary(folder / "vocabulary.json", vocabulary)
    settings = {"DATASETS.TRAIN": (str(folder / "train.jsonl"),), "OUTPUT_DIR": str(folder)}
    settings |= RATE_ZERO | {"MODEL.FINE_TUNE": True, "MODEL.TIMM.TRAIN_NORM": False}
    cfg = override(config_from_checkpoint(weights), SMALL_RUN | settings)
    configure_for_data(cfg)
    train(cfg)
    return folder / "model_final.pth"


def predicate_scores(weights):
    graph = load_registered("small_test").graphs[0]
    settings = ["TEST.TRIPLETS_PER_IMAGE", 0, "TEST.PREDICATES_PER_PAIR", 0, "TEST.TAIL_TAU", 0.5]
    found = SceneGraphPredictor(weights, settings)(graph.path, graph.boxes, graph.labels)
    keys = zip(found.pairs.tolist(), found.predicates, strict=True)
    return {(*pair, name): x for (pair, name), x in zip(keys, found.relation_scores, strict=True)}


@pytest.mark.parametrize(("model", "vocabulary"), [("neck", VOCABULARY), ("mask", REORDERED)])
def test_at_learning_rate_zero_nothing_is_lost(tmp_path, model, vocabulary):
    """`neck` has the layout prior, and `mask` the counts."""
    weights = RELEASED / model / "model.pth"
    tuned = predicate_scores(fine_tuned(weights, vocabulary, tmp_path))
    assert tuned == pytest.approx(predicate_scores(weights), abs=0.01)


def test_the_layout_prior_learns_only_the_new_names(tmp_path):
    weights = RELEASED / "neck/model.pth"
    old = SceneGraphPredictor(weights).model.roi_heads.relation_head.prior.layout
    layout_only = config_from_checkpoint(weights)
    layout_only.MODEL.LABEL_GRAPH.OBJECTS = layout_only.MODEL.LABEL_GRAPH.PREDICATES = ""
    graph = load_registered("small_train").graphs[0]
    graph = replace(graph, file_name=graph.path, predicates=["near"] * len(graph.pairs))
    write_graphs(tmp_path / "train.jsonl", [graph])
    write_vocabulary(tmp_path / "vocabulary.json", VOCABULARY.extended(["star"], ["near"]))
    settings = {"DATASETS.TRAIN": (str(tmp_path / "train.jsonl"),), "OUTPUT_DIR": str(tmp_path)}
    configure_for_data(override(layout_only, SMALL_RUN | settings | {"MODEL.FINE_TUNE": True}))
    train(layout_only)

    predictor = SceneGraphPredictor(tmp_path / "model_final.pth")
    new = predictor.model.roi_heads.relation_head.prior.layout
    np.testing.assert_array_equal(new.embedding.weight[:4], old.embedding.weight)
    np.testing.assert_array_equal(new.output.weight[[0, 1, 2, 3, 4, 5, 7]], old.output.weight)
    assert "near" in predictor(graph.path, graph.boxes, graph.labels).predicates
