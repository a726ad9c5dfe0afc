"""Label graphs inside the scene graph."""

import pytest
import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, label_builders, read_graphs, write_graphs
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.jobs.runs import evaluate, train
from tests.helpers import content, ready_model, shapes_config, training_step

KINDS = {"diamond": "four-sided", "circle": "round", "square": "four-sided", "triangle": "pointed"}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("concepts")
    sides = {name: "sideways" if " of" in name else "other" for name in VOCABULARY.predicates}
    for key, parents in (("OBJECTS", KINDS), ("PREDICATES", sides)):
        paths = [[[parent], [name]] for name, parent in parents.items()]
        label_builders.from_paths(["kind", "name"], paths).save(folder / key)
    return {f"MODEL.LABEL_GRAPH.{key}": str(folder / key) for key in ("OBJECTS", "PREDICATES")}


@pytest.fixture(scope="module")
def weights(graphs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with_concepts")
    train(shapes_config(folder, graphs | {"SOLVER.MAX_ITER": 5}))
    return folder / "model_final.pth"


@pytest.mark.parametrize("inference", ["top_down", "binn", "sinn"])
def test_both_graphs_train_even_on_an_empty_image(graphs, inference):
    cfg = shapes_config(settings=graphs | {"MODEL.LABEL_GRAPH.INFERENCE": inference})
    model, usual = ready_model(cfg), DatasetCatalog.get("small_train")[0]
    head = model.roi_heads.relation_head
    training_step(model, cfg, [usual | {"annotations": [], "relations": []}])
    assert all(p.grad is not None for p in head.parameters())
    losses = training_step(model, cfg)
    assert losses["loss_object_concepts"] > 0 < losses["loss_predicate_concepts"]
    for refiner in (head.object_concepts, head.predicate_concepts):
        assert any(weight.grad.any() for weight in refiner.inference.parameters())


def test_a_coarse_label_steers_the_fine_one_and_concepts_are_reported(weights, tmp_path):
    ground_truth = load_registered("small_test").graphs[0]
    labels = ["Four-sided", "round", "pointed", "square", None]
    graph = SceneGraphPredictor(weights)(ground_truth.path, [ground_truth.boxes[0]] * 5, labels)
    assert graph.object_concepts[:4] == [("four-sided",), ("round",), ("pointed",), ("four-sided",)]
    assert [(KINDS[label],) for label in graph.labels] == graph.object_concepts
    assert graph.object_scores[0] < 1 == graph.object_scores[1]
    assert all(
        (" of" in p) == (c == ("sideways",))
        for p, c in zip(graph.predicates, graph.relation_concepts, strict=True)
    )
    write_graphs(tmp_path / "graphs.jsonl", [graph])
    (again,) = read_graphs(tmp_path / "graphs.jsonl")
    assert content(again) == content(graph)
    assert list(map(tuple, again.object_concepts)) == graph.object_concepts


def test_inference_refines_the_logits(weights):
    refiner = SceneGraphPredictor(weights).model.cpu().roi_heads.relation_head.object_concepts
    logits, features = torch.randn(6, 5), torch.randn(6, 64)
    assert not torch.equal(refiner(logits, features)[0][:, :-1], logits[:, :-1])


def test_sgcls_is_given_the_true_concepts(graphs, weights, tmp_path):
    settings = graphs | {"MODEL.WEIGHTS": str(weights), "DATASETS.TEST": ("small_test",)}
    settings |= {"TEST.PROTOCOLS": ("sgcls",), "TEST.GIVEN_LAYERS": ("kind",)}
    evaluate(shapes_config(tmp_path, settings))
    found = read_graphs(tmp_path / "inference/small_test/sgcls.jsonl")
    for graph, ground_truth in zip(found, load_registered("small_test").graphs, strict=True):
        assert list(map(KINDS.get, graph.labels)) == list(map(KINDS.get, ground_truth.labels))


def test_a_graph_that_lacks_a_class_or_differs_from_training_is_an_error(weights):
    with pytest.raises(GPSNetError, match="OBJECTS vrd_objects: .* no label 'circle'"):
        ready_model(shapes_config(settings={"MODEL.LABEL_GRAPH.OBJECTS": "vrd_objects"}))
    predictor = SceneGraphPredictor(weights, ["MODEL.LABEL_GRAPH.INFERENCE", "logistic"])
    with pytest.raises(GPSNetError, match="INFERENCE 'sinn', not 'logistic'"):
        predictor(load_registered("small_test").graphs[0].path)
