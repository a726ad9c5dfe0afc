"""`LabelGraphClassifier`, from its readers to `gpsnet classify`."""

import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import (
    Edges,
    GPSNetError,
    LabelGraph,
    LabelPredictor,
    SceneGraphPredictor,
    configure_for_data,
    model_zoo,
)
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.jobs.labels import LabelJob
from gpsnet_d2.jobs.runs import evaluate, train
from gpsnet_d2.label_graph.classification.mapper import LabelMapper
from gpsnet_d2.label_graph.datasets import nuswide
from gpsnet_d2.label_graph.datasets.catalog import label_graph_from_config
from gpsnet_d2.label_graph.datasets.labelled_images import LabelledImages
from gpsnet_d2.label_graph.datasets.sources import LabelCatalogEntry, load_labelled_images
from gpsnet_d2.label_graph.datasets.sun397 import read_hierarchy
from tests import label_layouts as layouts
from tests.helpers import as_words, gpsnet, last_metrics, override, run_script

SMALL = {
    "MODEL.TIMM.NAME": "resnet10t",
    "MODEL.TIMM.WEIGHTS": "",
    "INPUT.MIN_SIZE_TEST": 32,
    "SOLVER.MAX_ITER": 60,
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.BASE_LR": 0.003,
    "DATALOADER.NUM_WORKERS": 0,
}


def config(source, output, settings=None, training=True):
    data = {"DATASETS.TRAIN": (str(source),), "DATASETS.TEST": (str(source),)}
    cfg = model_zoo.get_config("label_graph/cifar100")
    override(cfg, SMALL | data | {"OUTPUT_DIR": str(output)} | (settings or {}))
    configure_for_data(cfg, training=training)
    return cfg


@pytest.fixture
def table(tmp_path):
    return layouts.write_table(tmp_path / "mine")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """The folder of a table, and of a run of train_net.py on it."""
    folder = layouts.write_table(tmp_path_factory.mktemp("classifier"))
    settings = SMALL | {
        f"DATASETS.{x.upper()}": [str(folder / f"{x}.csv")] for x in ("train", "test")
    }
    process = run_script(
        *("train_net.py", "--config-file", "configs/label_graph/cifar100.yaml"),
        *("OUTPUT_DIR", folder, *as_words(settings)),
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert "labels/mAP_warmth" in process.stdout
    return folder


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("cifar100", {"coarse": 2, "fine": 4}),
        ("awa", {"classes": 4, "attributes": 2}),
        ("sun397", {"coarse": 3, "general": 3, "scene": 4}),
        ("nuswide", {"groups": 2, "tags": 4, "concepts": 2}),
    ],
)
def test_each_config_learns_a_set_in_the_official_layout(name, layers, tmp_path, monkeypatch):
    getattr(layouts, f"write_{name}")(tmp_path / "label_graphs" / name)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for part in (f"{name}_train", f"{name}_test"):
        monkeypatch.setitem(DatasetCatalog.data, part, LabelCatalogEntry.of(part))
    cfg = override(
        model_zoo.get_config(f"label_graph/{name}"), SMALL | {"OUTPUT_DIR": str(tmp_path)}
    )
    configure_for_data(cfg)
    results = train(cfg)["labels"]
    graph = label_graph_from_config(cfg)
    assert dict(zip(graph.layers, graph.sizes, strict=True)) == layers
    assert all(results[f"mAP_{layer}"] > 95 for layer in layers)


def test_a_sun_scene_has_its_own_coarse_labels(tmp_path, monkeypatch):
    layouts.write_sun397(tmp_path / "label_graphs/sun397")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    dataset = load_labelled_images("sun397_test")
    beach, canal = (set(np.array(dataset.graph.labels)[row > 0]) for row in dataset.labels[2:4])
    assert beach == {"outdoor natural", "water ice snow", "beach"}
    assert canal == {"outdoor natural", "outdoor man-made", "water ice snow", "canal/urban"}


def test_classify_prints_each_layer_and_follows_given_labels(classifier, capsys):
    command = ("classify", classifier / "images/0.png", "--weights", classifier / "model_final.pth")
    status, output, _ = gpsnet(capsys, *command)
    assert status == 0
    assert [line.split()[:2] for line in output.splitlines()[1:]] == [
        ["warmth:", "warm"],
        ["colour:", "red"],
    ]
    free, given = (
        json.loads(gpsnet(capsys, *command, "--json", *more)[1])["layers"]
        for more in ((), ("--given", "Cold"))
    )
    assert len(json.loads(gpsnet(capsys, *command, "--json")[1])["labels"]["colour"]) == 3
    assert given["warmth"] == {"cold": 1, "warm": 0}
    assert given["colour"]["blue"] > 2 * free["colour"]["blue"]
    assert "the nearest are ['cold'" in gpsnet(capsys, *command, "--given", "clod")[2]
    assert "both" in gpsnet(capsys, *command, "--given", "red", "--given-false", "colour:red")[2]


def test_each_predictor_refuses_the_others_checkpoint(classifier, barely_trained):
    with pytest.raises(GPSNetError, match="gpsnet classify"):
        SceneGraphPredictor(classifier / "model_final.pth")
    with pytest.raises(GPSNetError, match="gpsnet predict"):
        LabelPredictor(barely_trained)


def test_evaluating_a_checkpoint_with_a_layer_given(classifier, tmp_path):
    settings = {"MODEL.WEIGHTS": str(classifier / "model_final.pth")}
    logged = last_metrics(classifier)
    results = evaluate(config(classifier, tmp_path, settings, training=False))["labels"]
    assert all(logged[f"labels/{name}"] == value for name, value in results.items())
    settings["TEST.GIVEN_LAYERS"] = ("warmth",)
    results = evaluate(config(classifier, tmp_path, settings, training=False))["labels"]
    assert "mAP_warmth" not in results
    assert results["mAP_colour"] > 95


def test_another_graph_is_refused_unless_fine_tuning(classifier, table, tmp_path):
    layers = {"warmth": ["warm", "cold"], "colour": ["blue", "cyan", "red", "yellow"]}
    LabelGraph(layers).save(table / "label_graph.json")
    settings = {"MODEL.WEIGHTS": str(classifier / "model_final.pth")}
    with pytest.raises(GPSNetError, match="another label graph: 'cold' against 'warm'"):
        config(table, tmp_path, settings)
    results = train(config(table, tmp_path, settings | {"MODEL.FINE_TUNE": True}))["labels"]
    assert results["mAP_colour"] > 95


@pytest.mark.parametrize("inference", ["logistic", "top_down", "binn", "sinn"])
def test_stored_features_with_missing_cells_and_a_derived_layer(inference, table, tmp_path):
    features = np.eye(4)[layouts.CLASSES] * 3 + np.random.default_rng(0).normal(0, 0.2, (24, 4))
    np.save(table / "train.npy", features)
    (table / "train.csv").write_text(
        (table / "train.csv").read_text().replace("warm,red", ",red", 2)
    )
    layers = {"all": ["any", "none"], "warmth": ["warm", "cold"]}
    layers["colour"] = ["red", "yellow", "blue", "cyan"]
    edges = [Edges(("all", "warmth"), {"any": ["warm", "cold"]}, "rest")]
    LabelGraph(layers, edges).save(table / "label_graph.json")
    labels = load_labelled_images(str(table)).labels
    assert labels[:2].tolist() == [[-1, 0, -1, -1, 1, 0, 0, 0], [1, 0, 1, 0, 0, 1, 0, 0]]
    settings = {"MODEL.LABEL_GRAPH.INFERENCE": inference, "SOLVER.BASE_LR": 0.03}
    assert train(config(table, tmp_path, settings))["labels"]["mAP_colour"] > 95
    (table / "label_graph.json").unlink()
    predictor = LabelPredictor(tmp_path / "model_final.pth")
    assert next(iter(predictor(features[2])["colour"])) == "blue"
    with pytest.raises(GPSNetError, match="takes no images"):
        predictor(table / "images/0.png")


def test_the_backbone_trains_too_if_it_is_not_frozen(table, tmp_path):
    settings = {"MODEL.BACKBONE.FREEZE_AT": 0, "SOLVER.MAX_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 2}
    train(config(table, tmp_path, settings))
    early, late = (
        read_checkpoint(tmp_path / f"model_{x}.pth")["model"] for x in ("0000001", "final")
    )
    assert not torch.equal(*(weights["backbone.model.conv1.0.weight"] for weights in (early, late)))


@pytest.mark.parametrize(
    ("sides", "symmetric", "flips"),
    [(("left", "right"), (), True), (("east", "west"), (), False), (("a", "b"), ("*",), True)],
)
def test_a_flip_keeps_the_labels_true(sides, symmetric, flips, tmp_path):
    LabelGraph({"size": ["big", "small"], "side": sides}).save(tmp_path / "graph.json")
    cfg = model_zoo.get_config("label_graph/cifar100")
    cfg.MODEL.LABEL_GRAPH.FILE = str(tmp_path / "graph.json")
    cfg.INPUT.SYMMETRIC_NAMES = ("big", "small", *symmetric)
    mapper = LabelMapper(cfg, is_train=True)
    pixels = np.zeros((8, 8, 3), np.uint8)
    pixels[:, :4] = 255
    items = [mapper({"pixels": pixels, "labels": np.array([1, 0, 1, 0])}) for _ in range(20)]
    flipped = [item["labels"].tolist() for item in items if not item["image"][0, 0, 0]]
    assert bool(flipped) == flips
    assert all(row == ([1, 0, 0, 1] if "left" in sides else [1, 0, 1, 0]) for row in flipped)


def test_a_stray_number_in_nuswide_marks_nothing(tmp_path):
    layouts.write_nuswide(tmp_path)
    clean = nuswide.read(tmp_path, "train").labels
    marks = tmp_path / "Groundtruth/TrainTestLabels/Labels_sky_Train.txt"
    marks.write_text(marks.read_text().replace("0", "-1130179", 1))
    assert (nuswide.read(tmp_path, "train").labels == clean).all()


def with_column(table, name, cell):
    for path in table.glob("*.csv"):
        header, *rows = path.read_text().splitlines()
        rows = [f"{row},{cell(number)}" for number, row in enumerate(rows)]
        path.write_text("\n".join([f"{header},{name}", *rows]))


@pytest.mark.parametrize("declared", [False, True])
def test_a_column_of_remarks_is_no_layer(declared, table, tmp_path, caplog):
    if declared:
        load_labelled_images(str(table)).graph.save(table / "label_graph.json")
    with_column(table, "Remarks", lambda row: ["ok", "blurry; check", ""][row % 3])
    assert list(label_graph_from_config(config(table, tmp_path)).layers) == ["warmth", "colour"]
    assert declared or "'Remarks' is left out" in caplog.text


@pytest.mark.parametrize(
    "cell", [lambda row: f"seen {row}", lambda row: {3: "dark", 9: "ask Sam"}.get(row, "")]
)
def test_other_free_text_is_refused_unless_a_graph_lists_it(cell, table, tmp_path):
    with_column(table, "Extra", cell)
    with pytest.raises(GPSNetError, match="the column 'Extra' looks like free text"):
        config(table, tmp_path)
    load_labelled_images(str(table)).graph.save(tmp_path / "graph.json")
    cfg = config(table, tmp_path, {"MODEL.LABEL_GRAPH.FILE": str(tmp_path / "graph.json")})
    assert "Extra" in label_graph_from_config(cfg).layers


@pytest.mark.parametrize(("name", "images"), [("cifar100", 50_000), ("awa", 22_393)])
def test_the_configs_train_twenty_epochs_of_an_official_release(name, images, monkeypatch):
    graph = LabelGraph({"layer": ["a", "b"]})
    dataset = LabelledImages.of_classes(graph, np.zeros((images, 1)), 0, np.arange(images) % 2)
    for split in ("train", "test"):
        entry = LabelCatalogEntry(lambda: dataset)
        monkeypatch.setitem(DatasetCatalog.data, f"{name}_{split}", entry)
    cfg = model_zoo.get_config(f"label_graph/{name}")
    configure_for_data(cfg)
    epochs = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH / images
    assert epochs == pytest.approx(20, abs=0.01)


def test_a_bad_table_is_named_before_training(table, tmp_path):
    (table / "images/3.png").unlink()
    with pytest.raises(GPSNetError, match="3.png is missing"):
        LabelJob().check_data(config(table, tmp_path), training=True)
    LabelGraph({"warmth": ["warm", "cold"], "colour": ["red"]}).save(table / "label_graph.json")
    with pytest.raises(GPSNetError, match="train.csv:3: layer 'colour' has no label 'yellow'"):
        load_labelled_images(str(table))


@pytest.mark.data
def test_sinn_learns_the_real_awa_sample(real_data, tmp_path):
    arguments = ("--config-file", "configs/label_graph/awa.yaml", "OUTPUT_DIR", tmp_path)
    process = run_script("train_net.py", *arguments, DETECTRON2_DATASETS=real_data)
    assert process.returncode == 0, process.stderr
    logged = last_metrics(tmp_path)
    assert logged["labels/mAP_classes"] > 20


@pytest.mark.data
def test_the_real_hierarchies_load(real_data, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data))
    graph, _ = read_hierarchy(real_data / "label_graphs/sun397")
    assert graph.sizes == [3, 16, 397]
    assert graph.labels[graph.find("outdoor man-made")] == "outdoor_man-made"
    dataset = load_labelled_images("cifar100_test")
    assert dataset.graph.sizes == [20, 100]
    assert (dataset.labels.sum(axis=1) == 2).all()
    for name in ("vrd", "vg150"):
        vocabulary = load_dataset(f"{name}_test").vocabulary
        for kind in ("objects", "predicates"):
            *_, last = LabelGraph.load(f"{name}_{kind}").layers.values()
            assert set(last) == set(getattr(vocabulary, kind))
