import json
from dataclasses import replace

import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import Boxes, Instances

from gpsnet_d2 import (
    GPSNetError,
    Relations,
    SceneGraphEvaluator,
    SceneGraphPredictor,
    read_graphs,
    write_graphs,
)
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.d2.loaders import build_test_loader
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.jobs.runs import evaluate, train
from gpsnet_d2.metrics.coco_ap import coco_ap
from gpsnet_d2.metrics.protocols import PROTOCOLS
from gpsnet_d2.training.launch import leave_process_group
from tests.helpers import HEAD, REFERENCE, score, shapes_config

METRICS = REFERENCE / "metrics"
EVERYTHING = {"DATASETS.TEST": ("small_test",), "TEST.MEASURES": tuple(PROTOCOLS)}


def reference_results(share=slice(None)):
    ground_truth = load_dataset(METRICS / "truth.jsonl")
    names = ground_truth.vocabulary
    training = load_dataset(METRICS / "train.jsonl").graphs
    evaluator = SceneGraphEvaluator(
        ground_truth=ground_truth, vocabulary=names, protocols=PROTOCOLS, training=training
    )
    for graph in list(read_graphs(METRICS / "predictions.jsonl"))[share]:
        predicates = names.predicate_index.numbers(graph.predicates)
        scores = torch.tensor(graph.relation_scores if len(predicates) else [])
        instances = Instances(
            (graph.height, graph.width),
            pred_boxes=Boxes(torch.tensor(graph.boxes)),
            pred_classes=torch.tensor(names.object_index.numbers(graph.labels)),
            scores=torch.tensor(graph.object_scores if len(graph.boxes) else []),
            pred_relations=Relations(len(graph.boxes), graph.pairs, predicates, scores),
        )
        evaluator.process([{"file_name": graph.path}], [{"instances": instances}])
    return evaluator.evaluate()


def test_the_evaluator_gives_the_reference_results():
    results = reference_results()
    for protocol, expected in json.loads((METRICS / "expected.json").read_text()).items():
        found = {key: results[f"sgdet/{protocol}"][key] for key in expected}
        assert found == pytest.approx(expected, abs=1e-4)


def evaluate_a_share(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    # In reverse, and overlapping by one, as a padding sampler would.
    results = reference_results(slice(14, None, -1) if rank else slice(14, None))
    if results:
        (folder / f"{rank}.json").write_text(json.dumps(results))
    leave_process_group()


def test_two_processes_give_the_results_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(evaluate_a_share, (tmp_path,), nprocs=2)
    assert [json.loads(path.read_text()) for path in tmp_path.glob("*.json")] == [
        reference_results()
    ]


def test_saved_predictions_score_to_the_same_results(capsys, barely_trained, shapes, tmp_path):
    results = evaluate(shapes_config(tmp_path, EVERYTHING | {"MODEL.WEIGHTS": str(barely_trained)}))
    assert {"A@20", "ngR@100"} <= results["sgcls/vg"].keys()
    assert "predicate_R@50_k=all" in results["predcls/vrd"]
    for key in results.keys() - {"bbox"}:
        task, protocol = key.split("/")
        saved = tmp_path / "inference/small_test" / f"{task}.jsonl"
        found = score(capsys, shapes, saved, "--protocol", protocol, "--train", shapes)
        assert found == results[key]


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_the_saved_cut_loses_nothing(capsys, barely_trained, shapes, tmp_path, task):
    common = {"MODEL.WEIGHTS": str(barely_trained), "MODEL.PRECISION": "fp32"}
    results = evaluate(shapes_config(tmp_path, EVERYTHING | common | {"TEST.PROTOCOLS": (task,)}))
    uncut = ["TEST.TRIPLETS_PER_IMAGE", 0, "TEST.PREDICATES_PER_PAIR", 0, "MODEL.PRECISION", "fp32"]
    predictor = SceneGraphPredictor(barely_trained, uncut)
    graphs = [
        predictor(true.path, *((true.boxes, true.labels) if task == "predcls" else ()))
        for true in load_registered("small_test").graphs
    ]
    assert max(len(graph.pairs) for graph in graphs) > 150
    write_graphs(tmp_path / "uncut.jsonl", graphs)
    for protocol in PROTOCOLS:
        found = score(
            capsys, shapes, tmp_path / "uncut.jsonl", "--protocol", protocol, "--train", shapes
        )
        assert found == pytest.approx(results[f"{task}/{protocol}"])


def test_one_pass_of_the_sweep_equals_setting_tau(barely_trained, tmp_path):
    def evaluate_with(settings):
        common = {"MODEL.WEIGHTS": str(barely_trained), "TEST.PROTOCOLS": ("predcls",)}
        common["DATASETS.TRAIN"] = ("small_test",)  # the counts must be the model's, not these
        return evaluate(shapes_config(tmp_path, EVERYTHING | common | settings))

    swept = evaluate_with({"TEST.TAIL_SWEEP": (0, 2), "TEST.TAIL_TAU": 0.5})
    for tau in (0.0, 2.0):
        assert (
            swept[f"predcls/tau={tau:g}"].items()
            <= evaluate_with({"TEST.TAIL_TAU": tau})["predcls/vg"].items()
        )
    assert swept["predcls/tau=0"] != swept["predcls/tau=2"]
    assert (tmp_path / "inference/small_test/predcls_tail_sweep.png").exists()


def store_detections(path, name):
    graphs = load_registered(name).graphs
    stored = [
        replace(g, file_name=g.path, boxes=g.boxes + 1, object_scores=0 * g.boxes[:, 0] + 0.9)
        for g in graphs
    ]
    write_graphs(path, stored[::-1])
    return (str(path),)


def test_sgdet_on_stored_detections(tmp_path):
    settings = {
        f"DATASETS.DETECTIONS_{split.upper()}": store_detections(tmp_path / split, f"small_{split}")
        for split in ("train", "test")
    }
    settings |= {f"{HEAD}.TRAIN_PROTOCOLS": ("sgdet",), "TEST.PROTOCOLS": ("sgdet",)}
    results = train(shapes_config(tmp_path, EVERYTHING | settings | {"SOLVER.MAX_ITER": 120}))
    assert results["bbox"]["AP50"] == pytest.approx(100)
    assert results["sgdet/vg"]["R@100"] > 60
    with pytest.raises(GPSNetError, match="not trained for detection"):
        SceneGraphPredictor(tmp_path / "model_final.pth")(
            DatasetCatalog.get("small_test")[0]["file_name"]
        )

    settings["DATASETS.DETECTIONS_TEST"] = settings["DATASETS.DETECTIONS_TRAIN"]
    with pytest.raises(GPSNetError, match="no line for images/test_0000.jpg"):
        train(shapes_config(tmp_path, EVERYTHING | settings))


def test_resume_takes_moved_detections_but_not_changed_ones(tmp_path):
    def resume(detections, steps):
        settings = {
            f"{HEAD}.TRAIN_PROTOCOLS": ("sgdet",),
            "DATASETS.DETECTIONS_TRAIN": (str(detections),),
            "SOLVER.MAX_ITER": steps,
        }
        train(shapes_config(tmp_path / "run", settings), resume=True)

    first = tmp_path / "first"
    store_detections(first / "train.jsonl", "small_train")
    resume(first, steps=1)
    moved = (first / "train.jsonl").rename(tmp_path / "moved.jsonl")
    resume(moved, steps=2)
    assert read_checkpoint(tmp_path / "run/model_final.pth")["iteration"] == 1

    write_graphs(moved, [replace(x, boxes=x.boxes + 1) for x in list(read_graphs(moved))])
    with pytest.raises(GPSNetError, match="other data"):
        resume(moved, steps=3)


def test_box_ap():
    dataset = load_registered("small_test")
    for shift, expected in ((0, 100), (500, 0)):
        moved = [replace(graph, boxes=graph.boxes + shift) for graph in dataset.graphs]
        found = coco_ap(dataset.graphs, moved, dataset.vocabulary)
        assert found == pytest.approx(dict.fromkeys(("AP", "AP50", "AP75"), expected))


def test_layouts_count_as_seen_in_zero_shot_recall(tmp_path):
    cfg = shapes_config(tmp_path)
    assert SceneGraphEvaluator(cfg, "small_test").scorer(["vg"]).unseen.any()
    cfg.DATASETS.LAYOUTS = ("small_test",)
    assert not SceneGraphEvaluator(cfg, "small_test").scorer(["vg"]).unseen.any()


def test_stored_detections_at_another_scale_are_refused(tmp_path):
    (path,) = store_detections(tmp_path / "boxes.jsonl", "small_test")
    write_graphs(path, [replace(graph, boxes=4 * graph.boxes) for graph in read_graphs(path)])
    cfg = shapes_config(tmp_path, EVERYTHING | {"DATASETS.DETECTIONS_TEST": (path,)})
    with pytest.raises(GPSNetError, match="boxes.jsonl:1: boxes reach"):
        build_test_loader(cfg, "small_test")
