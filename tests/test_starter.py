"""The shipped model. Its detector is downloaded."""

from pathlib import Path

import numpy as np
import pytest
from detectron2.data import MetadataCatalog
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.utils.file_io import PathManager

from gpsnet_d2 import (
    SceneGraphPredictor,
    config_from_checkpoint,
    model_zoo,
    read_graphs,
    write_graphs,
)
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.inference.given_objects import read_label_map
from gpsnet_d2.open_vocabulary.aliases import find_aliases
from gpsnet_d2.open_vocabulary.vocabularies import shipped_vocabulary
from tests.helpers import IMAGE, run_script


@pytest.fixture(scope="module")
def starter():
    return SceneGraphPredictor()


def test_the_weights_are_small_and_are_those_of_the_config():
    assert Path(PathManager.get_local_path(model_zoo.STARTER_WEIGHTS)).stat().st_size <= 15e6
    ours, trained = (
        model_zoo.get_config("starter", trained=True),
        config_from_checkpoint(model_zoo.STARTER_WEIGHTS),
    )
    for key in ("OWL_VIT", "OPEN_VOCABULARY", "RELATION_HEAD", "OBJECT_NAMES", "PREDICATE_NAMES"):
        assert ours.MODEL[key] == trained.MODEL[key]
    for key in ("BASE_LR", "MAX_ITER"):
        assert ours.SOLVER[key] == trained.SOLVER[key]
    assert tuple(trained.DATASETS.TRAIN) == ("vrd_train",)
    assert tuple(trained.MODEL.OBJECT_NAMES) == shipped_vocabulary("everyday").objects


def test_cocos_labels_all_have_a_translation():
    table, known = (
        read_label_map("coco"),
        model_zoo.get_config("starter", trained=True).MODEL.OBJECT_NAMES,
    )
    assert set(table) >= set(MetadataCatalog.get("coco_2017_val").thing_classes)
    assert set(table.values()) <= set(known)


def test_offline_the_message_says_what_to_do(tmp_path):
    process = run_script(
        "gpsnet", "demo", HF_HUB_OFFLINE=1, HF_HOME=tmp_path, HF_HUB_CACHE=tmp_path
    )
    assert process.returncode == 1
    assert "MODEL.OWL_VIT.WEIGHTS" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.hub
def test_the_demo(tmp_path):
    (tmp_path / "grace_hopper_graph.jpg").write_text("earlier")
    process = run_script("gpsnet", "demo", "--output", tmp_path)
    assert process.returncode == 0, process.stderr
    assert "person - wear - glasses" in process.stdout
    assert "public domain" in process.stderr
    assert "Warning" not in process.stderr
    assert (tmp_path / "grace_hopper_graph.jpg").read_text() == "earlier"
    assert (tmp_path / "grace_hopper_graph_2.jpg").stat().st_size > 10_000


@pytest.mark.hub
def test_the_stock_predictor_agrees_with_ours(starter):
    cfg, image = model_zoo.get_config("starter", trained=True), read_image(IMAGE, "BGR")
    relations, graph = DefaultPredictor(cfg)(image)["instances"].pred_relations, starter(image)
    assert relations.pairs.tolist() == graph.pairs.tolist()
    assert [
        cfg.MODEL.PREDICATE_NAMES[number] for number in relations.predicates
    ] == graph.predicates
    np.testing.assert_allclose(relations.scores.cpu(), graph.relation_scores, rtol=1e-5)


@pytest.mark.hub
def test_given_boxes_with_fine_coarse_or_no_labels(starter):
    boxes = [[20, 20, 510, 600], [130, 20, 400, 170], [175, 170, 355, 225]]
    graph = starter(IMAGE, boxes, ["Person", "clothing", None])
    assert {("person", "wear", "hat"), ("person", "wear", "glasses")} <= set(graph.triplets())
    assert graph.object_concepts[1] == ("clothing", "worn or carried thing")


@pytest.mark.hub
def test_names_that_no_vocabulary_has():
    names = ["naval officer", "spectacles", "peaked cap", "forklift"]
    triplets = SceneGraphPredictor(objects=names)(IMAGE).highlights().triplets()
    assert ("naval officer", "wear", "spectacles") in triplets
    assert not any("forklift" in triplet for triplet in triplets)


@pytest.mark.hub
def test_a_rider_rides_whatever_the_animal_is_called():
    predictor = SceneGraphPredictor(None, ["MODEL.RELATION_HEAD.APPEARANCE", False])
    boxes = [[170, 30, 300, 200], [120, 90, 360, 330]]
    for animal in ("horse", "donkey"):
        graph = predictor(None, boxes, ["person", animal], size=(500, 340))
        assert graph.triplets()[0] == ("person", "ride", animal)


@pytest.mark.hub
def test_person_stands_for_a_woman_unless_that_is_a_class(starter):
    graph = starter(IMAGE)
    assert graph.object_scores[graph.labels.index("person")] > 0.7
    names = Vocabulary(("Woman", "hat", "Person"), ())
    learnt = starter.model.learnt
    aliases = find_aliases(learnt, "everyday", names)
    table = [name for part in learnt for name in part.names.objects]
    assert [table[row] for row in aliases.rows] == ["person", "man", "boy", "girl"]
    assert aliases.columns.tolist() == [[0] * 5, [1] * 5, [2, 3, 4, 5, 6]]


@pytest.mark.hub
def test_a_panorama_keeps_its_objects(starter):
    image = read_image(IMAGE, "BGR")
    panorama = np.pad(image, [(0, 0), (2300, 800), (0, 0)], constant_values=127)
    graph = starter(panorama)
    (person,) = [n for n, label in enumerate(graph.labels) if label == "person"]
    np.testing.assert_allclose(graph.boxes[person, ::2], [2300, 2812], atol=60)
    assert ("person", "wear", "glasses") in graph.highlights().triplets()


@pytest.mark.hub
def test_the_example_of_another_detector():
    untrained = ("MODEL.WEIGHTS", "", "MODEL.PIXEL_STD", [2000.0] * 3, "INPUT.MIN_SIZE_TEST", 128)
    few = ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "TEST.DETECTIONS_PER_IMAGE", 9)
    process = run_script(
        "examples/other_detector.py",
        IMAGE,
        *untrained,
        *few,
        "MODEL.RPN.POST_NMS_TOPK_TEST",
        20,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("9 objects")


@pytest.mark.hub
def test_the_example_of_fine_tuning_learns_other_classes(shapes, tmp_path):
    graphs = list(read_graphs(shapes / "test.jsonl"))
    process = run_script(
        *("examples/fine_tune.py", shapes / "train.jsonl", graphs[0].path, "OUTPUT_DIR", tmp_path),
        *("MODEL.FEATURE_CACHE.DIR", tmp_path / "cache", "SOLVER.MAX_ITER", 100),
        *("INPUT.MIN_SIZE_TRAIN", [128], "INPUT.MIN_SIZE_TEST", 128),
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "model_final.pth").stat().st_size < 100e6
    predictor = SceneGraphPredictor(tmp_path / "model_final.pth")
    assert {*VOCABULARY.objects, "horse"} <= set(predictor.vocabulary.objects)
    images_with_a_hit = 0
    for graph in graphs:
        assert predictor(graph.path, graph.boxes).labels == graph.labels
        shown = predictor(graph.path).highlights().triplets()
        images_with_a_hit += not set(shown).isdisjoint(graph.triplets())
    # After so few steps, bf16 or fp32 can decide a single image.
    assert images_with_a_hit >= 0.75 * len(graphs)


@pytest.mark.hub
@pytest.mark.data
def test_the_starter_on_a_part_of_the_real_test_set(real_data, tmp_path):
    graphs = load_dataset(real_data / "vrd:test").graphs[:12]
    for graph in graphs:
        graph.file_name = graph.path
    write_graphs(tmp_path / "test.jsonl", graphs)
    process = run_script(
        *("train_net.py", "--config-file", "configs/starter.yaml", "--eval-only"),
        *(
            "MODEL.WEIGHTS",
            model_zoo.STARTER_WEIGHTS,
            "MODEL.FEATURE_CACHE.DIR",
            tmp_path / "cache",
        ),
        *("DATASETS.TEST", [str(tmp_path / "test.jsonl")], "OUTPUT_DIR", tmp_path),
    )
    assert process.returncode == 0, process.stderr
    recalls = [
        float(line.split()[-1]) for line in process.stdout.splitlines() if line.startswith("R ")
    ]
    assert np.greater(recalls, [40, 20, 12]).all()
