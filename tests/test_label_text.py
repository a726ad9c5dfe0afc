"""Label graphs without training: the labels' texts, and inference over their scores."""

import json
import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from gpsnet_d2 import (
    GPSNetError,
    LabelGraph,
    LabelPredictor,
    configure_for_data,
    label_builders,
    model_zoo,
)
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.label_graph.siglip import SigLIP
from tests import label_layouts
from tests.helpers import IMAGE, RATE_ZERO, gpsnet, override, random_label_graph

PATHS = [
    ("alive", "pet", "dog"),
    ("alive", "pet", "cat"),
    ("alive", "tree", "oak"),
    ("made", "tool", "saw"),
    ("made", "tool", "axe"),
]
HIERARCHY = label_builders.from_paths(
    ["realm", "kind", "name"], [[[label] for label in path] for path in PATHS]
)


@pytest.fixture
def scorer(monkeypatch):
    """Each label's text has an axis of its own, so a test can set each cosine."""
    monkeypatch.setattr(SigLIP, "embed_texts", lambda _, texts: torch.eye(len(texts) + 1)[:-1])

    def score(graph, cosines, *givens, inference="sinn"):
        features = np.array([cosines.get(label, 0.03) for label in graph.labels])
        features = np.append(features, np.sqrt(1 - features @ features))
        overrides = ["MODEL.LABEL_GRAPH.INFERENCE", inference]
        return LabelPredictor(None, overrides, graph=graph)(features, *givens)

    return score


def test_a_coarse_label_follows_its_kinds_against_its_own_text(scorer):
    cosines = {"dog": 0.12, "cat": 0.12, "tool": 0.06, "made": 0.06}
    alone, inferred = (scorer(HIERARCHY, cosines, inference=kind) for kind in ("logistic", "sinn"))
    assert alone["kind"]["pet"] < 0.1
    assert inferred["kind"]["pet"] > 0.9
    assert inferred["realm"]["alive"] > 0.9
    assert inferred["name"]["dog"] == pytest.approx(0.5, abs=0.1)


def test_the_probabilities_of_rivals_add_up_to_at_most_one(scorer):
    layers = scorer(HIERARCHY, {"dog": 0.12, "cat": 0.11, "saw": 0.12, "tool": 0.1, "alive": 0.1})
    for layer in layers.values():
        assert 0.8 < sum(layer.values()) < 1 + 1e-6  # the rest is for none of them


def test_an_attribute_follows_the_class_that_has_it(scorer):
    matrix = [[1, 0], [1, 0], [0, 1], [0, 1]]
    graph = label_builders.from_attributes(
        ["zebra", "tiger", "seal", "eel"], ["striped", "wet"], matrix
    )
    attributes = scorer(graph, {"zebra": 0.13, "wet": 0.05})["attributes"]
    assert attributes["striped"] > 0.9 > 0.1 > attributes["wet"]


def test_given_labels_reach_every_layer(scorer):
    cosines = {"dog": 0.14, "axe": 0.10}
    assert scorer(HIERARCHY, cosines, ["made"])["name"]["axe"] > 0.9
    assert scorer(HIERARCHY, cosines, [], ["pet"])["name"]["dog"] < 1e-6
    assert scorer(HIERARCHY, cosines, ["saw"])["realm"]["made"] > 0.9


def test_labels_without_edges_do_not_compete(scorer):
    tags = scorer(LabelGraph({"tags": ["a", "b", "c"]}), {"a": 0.17, "b": 0.17})["tags"]
    assert tags["a"] == tags["b"] > 0.9 > 0.1 > tags["c"]


@pytest.mark.parametrize("seed", range(10))
def test_any_graph_gives_probabilities(seed, scorer):
    rng = np.random.default_rng(seed)
    graph = random_label_graph(rng)
    cosines = {label: rng.uniform(-0.2, 0.2) for label in graph.labels}
    layers = scorer(graph, cosines, [rng.choice(graph.labels)])
    assert all(0 <= value <= 1 for layer in layers.values() for value in layer.values())


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    from transformers import SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    words = ["?", "warm", "cold", "red", "yellow", "blue", "cyan", *HIERARCHY.labels]
    torch.manual_seed(0)
    config = SiglipConfig(text_config=sizes, vision_config=sizes | {"patch_size": 112})
    SiglipModel(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def tiny(tiny_folder, tmp_path, monkeypatch):
    """The override that chooses a small, random SigLIP."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return ["MODEL.LABEL_GRAPH.SIGLIP_FOLDER", str(tiny_folder)]


def test_classify_takes_a_folder_and_embeds_the_labels_once(tiny, tmp_path, capsys, monkeypatch):
    HIERARCHY.save(tmp_path / "graph.json")
    (tmp_path / "images").mkdir()
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(IMAGE, tmp_path / "images" / name)
    command = ["classify", tmp_path / "images", "--graph", tmp_path / "graph.json", "--set", *tiny]
    status, output, errors = gpsnet(capsys, *command, "--json")
    assert (status, errors) == (0, "")
    first, second = map(json.loads, output.splitlines())
    assert list(first) == ["file_name", "layers"]
    assert second["file_name"] == str(tmp_path / "images/b.jpg")
    assert {name: set(labels) for name, labels in first["layers"].items()} == {
        name: set(labels) for name, labels in HIERARCHY.layers.items()
    }
    monkeypatch.delattr(SigLIP, "_compute_texts")
    assert gpsnet(capsys, *command, "--json")[1] == output
    assert "realm: made 1.00, alive 0.00" in gpsnet(capsys, *command, "--given", "made")[1]


def test_training_starts_where_classify_does_and_learns(tiny, tmp_path):
    table = label_layouts.write_table(tmp_path / "mine")
    image = table / "images/0.png"

    def trained(schedule, steps):
        settings = {"DATASETS.TRAIN": (str(table),), "DATASETS.TEST": (str(table),)}
        settings |= schedule | {"SOLVER.MAX_ITER": steps, tiny[0]: tiny[1]}
        settings |= {"OUTPUT_DIR": str(tmp_path / str(steps)), "SOLVER.WEIGHT_DECAY": 0.0}
        cfg = override(model_zoo.get_config("label_graph/from_text"), settings)
        configure_for_data(cfg)
        results = train(cfg)["labels"]
        return LabelPredictor(f"{cfg.OUTPUT_DIR}/model_final.pth", tiny), results

    unchanged, before = trained(RATE_ZERO, 1)
    untrained = LabelPredictor(None, tiny, graph=unchanged.graph)
    assert unchanged(image)["colour"] == pytest.approx(untrained(image)["colour"])
    _, after = trained({"SOLVER.BASE_LR": 0.05}, 100)
    assert after["accuracy_colour"] == 100 > before["accuracy_colour"]
    with pytest.raises(GPSNetError, match="trained on another label graph"):
        LabelPredictor(tmp_path / "1/model_final.pth", tiny, graph=HIERARCHY)


@pytest.mark.hub
def test_the_real_model_knows_a_person_from_a_thing():
    paths = [[["person"], ["woman"]], [["animal"], ["dog"]], [["vehicle"], ["car"]]]
    layers = LabelPredictor(graph=label_builders.from_paths(["kind", "name"], paths))(IMAGE)
    assert layers["kind"]["person"] > 0.9
    assert layers["name"]["woman"] > 0.5
