"""Relation models that see only labels and boxes, and large vocabularies."""

from dataclasses import replace

import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.engine import default_argument_parser

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, write_graphs
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.d2.layout_mapper import LayoutMapper
from gpsnet_d2.datasets.shapes import VOCABULARY, predicate_between
from gpsnet_d2.graph.graph_file import write_vocabulary
from gpsnet_d2.jobs import runs
from gpsnet_d2.jobs.runs import train
from tests.helpers import (
    HEAD,
    ROOT,
    ready_model,
    shapes_config,
    small_config,
    training_step,
)


def write_layouts(path, name, **changes):
    graphs = load_registered(name).graphs
    write_graphs(path, [replace(x, file_name=f"gone/{x.file_name}", **changes) for x in graphs])
    return str(path)


def test_a_model_trains_and_predicts_without_any_image(tmp_path):
    arguments = ["--config-file", ROOT / "configs/layouts/gpsnet.yaml", "OUTPUT_DIR", tmp_path]
    arguments += ["SOLVER.MAX_ITER", 120, "SOLVER.IMS_PER_BATCH", 8]
    for split in ("train", "test"):
        path = write_layouts(tmp_path / f"{split}.jsonl", f"small_{split}")
        arguments += [f"DATASETS.{split.upper()}", path]
    results = runs.run(default_argument_parser().parse_args(list(map(str, arguments))))
    assert results["predcls/vg"]["R@20"] > 80

    predictor = SceneGraphPredictor(tmp_path / "model_final.pth")
    boxes = [[20, 40, 60, 80], [70, 40, 110, 80]]
    graph = predictor(None, boxes, ["circle", "square"], size=(192, 128))
    assert ("circle", "left of", "square") in graph.triplets()
    with pytest.raises(GPSNetError):
        predictor(load_registered("small_test").graphs[0].path)


def test_flips_keep_relations_true_and_a_missing_size_is_the_boxes_extent():
    mapper, flipped = LayoutMapper(small_config("layouts/gpsnet")), 0
    for record in DatasetCatalog.get("small_train"):
        item = mapper(record | {"file_name": "gone.jpg", "width": None, "height": None})
        boxes, relations = item["instances"].gt_boxes.tensor, item["instances"].gt_relations
        assert item["width"] == max(part["bbox"][2] for part in record["annotations"])
        flipped += boxes[0].tolist() != record["annotations"][0]["bbox"]
        for pair, predicate in zip(relations.pairs, relations.predicates, strict=True):
            assert VOCABULARY.predicates[predicate] == predicate_between(*boxes[pair].numpy())
    assert 8 < flipped < 32


def test_an_rcnn_can_keep_its_appearance_from_the_relation_model():
    cfg = shapes_config(settings={f"{HEAD}.APPEARANCE": False})
    model = ready_model(cfg)
    assert training_step(model, cfg)["loss_predicate"] > 0
    assert not any("appearance" in key or "visual" in key for key in model.state_dict())


@pytest.mark.parametrize("prior", ["log", "none"])
def test_gqas_vocabulary_makes_a_small_checkpoint(tmp_path, prior):
    numbered = [f"name {number}" for number in range(1699)]
    write_vocabulary(tmp_path / "vocabulary.json", VOCABULARY.extended(numbered, numbered[:304]))
    data = (write_layouts(tmp_path / "train.jsonl", "small_train"),)
    settings = {"DATASETS.TRAIN": data, f"{HEAD}.PREDICATE.PRIOR": prior}
    train(small_config("layouts/gpsnet", tmp_path, settings))
    weights = torch.load(tmp_path / "model_final.pth")["model"]
    assert weights["relation_head.object_head.bias"].shape == (1704,)
    assert sum(weight.nbytes for weight in weights.values()) < 4e6
