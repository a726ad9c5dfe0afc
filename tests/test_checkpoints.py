import contextlib
import json
import pickle
import shutil

import numpy as np
import pytest
import timm
import torch
from detectron2.utils import comm

from gpsnet_d2 import (
    GPSNetError,
    LabelGraph,
    LabelPredictor,
    SceneGraphPredictor,
    SceneGraphTrainer,
    config_from_checkpoint,
    read_graphs,
)
from gpsnet_d2.backbones.cache_folder import CacheFolder
from gpsnet_d2.config import load_config
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.training.checkpointer import SceneGraphCheckpointer
from tests.helpers import RELEASED, ROOT, Toucher, edited, shapes_config


def test_a_checkpoint_describes_itself(barely_trained):
    content = torch.load(barely_trained, weights_only=True)
    assert content["gpsnet"]["format_version"] == 2
    assert str(barely_trained.parent) not in content["gpsnet"]["config"]
    cfg = config_from_checkpoint(barely_trained)
    assert tuple(cfg.MODEL.PREDICATE_NAMES) == VOCABULARY.predicates
    assert cfg.MODEL.RELATION_HEAD == shapes_config().MODEL.RELATION_HEAD
    assert torch.cuda.is_available() == (cfg.MODEL.DEVICE == "cuda")


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/released").iterdir()), ids=lambda p: p.name
)
def test_files_of_every_released_format_still_open(folder):
    (expected,) = read_graphs(folder / "graphs.jsonl")
    graph = SceneGraphPredictor(folder / "model.pth", ["MODEL.PRECISION", "fp32"])(expected.path)
    assert graph.triplets()[:5] == expected.triplets()[:5]
    np.testing.assert_allclose(graph.relation_scores[:5], expected.relation_scores[:5], atol=2e-3)
    np.testing.assert_allclose(graph.boxes[:3], expected.boxes[:3], atol=0.1)

    predictor = LabelPredictor(folder / "classifier.pth")
    assert predictor.graph.difference(LabelGraph.load(folder / "label_graph.json")) is None
    for layer, scores in json.loads((folder / "labels.json").read_text()).items():
        assert predictor(np.arange(4.0), ["warm"])[layer] == pytest.approx(scores, abs=1e-4)


def test_a_checkpoint_is_read_once_and_its_config_refers_to_its_label_graphs(monkeypatch, tmp_path):
    path = shutil.copy(RELEASED / "neck/model.pth", tmp_path)
    loads, usual = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *args, **kw: loads.append(args) or usual(*args, **kw))
    predictor = SceneGraphPredictor(path)
    assert predictor(RELEASED / "shapes.png").object_concepts
    assert len(loads) == 1
    assert f"checkpoint:{path}#OBJECTS" == config_from_checkpoint(path).MODEL.LABEL_GRAPH.OBJECTS


def test_the_processes_share_the_feature_caches_room(monkeypatch, tmp_path):
    cfg = shapes_config(settings={"MODEL.FEATURE_CACHE.DIR": str(tmp_path)})
    cfg.MODEL.FEATURE_CACHE.MAX_GB = 1.0
    monkeypatch.setattr(comm, "get_world_size", lambda: 4)
    assert CacheFolder(cfg).free_bytes == 0.25e9


def test_a_newer_format_is_refused(barely_trained, tmp_path):
    with pytest.raises(GPSNetError, match="needs a newer gpsnet_d2"):
        config_from_checkpoint(edited(barely_trained, tmp_path / "a.pth", format_version=3))


def test_reordered_classes_are_refused_unless_fine_tuning(barely_trained, tmp_path):
    weights = edited(barely_trained, tmp_path / "a.pth", objects=VOCABULARY.objects[::-1])
    with pytest.raises(GPSNetError, match="object class 0 is 'diamond' against 'circle'"):
        shapes_config(settings={"MODEL.WEIGHTS": weights})
    cfg = shapes_config(settings={"MODEL.WEIGHTS": weights, "MODEL.FINE_TUNE": True})
    assert tuple(cfg.MODEL.OBJECT_NAMES) == VOCABULARY.objects


def test_fine_tuning_keeps_what_shared_names_have_learnt(barely_trained, tmp_path):
    objects = ("square", "blob", "circle", "other")
    weights = edited(barely_trained, tmp_path / "a.pth", objects=objects)
    settings = {"MODEL.WEIGHTS": weights, "MODEL.FINE_TUNE": True}
    trainer = SceneGraphTrainer(shapes_config(tmp_path, settings))
    trainer.resume_or_load(resume=False)
    old, new = torch.load(weights)["model"], trainer.model.state_dict()
    rows = [VOCABULARY.objects.index("square"), VOCABULARY.objects.index("circle"), 4]
    for key, arrange in (
        ("box_predictor.cls_score.weight", lambda weight: weight),
        ("box_predictor.bbox_pred.bias", lambda bias: torch.cat([bias, bias[:4] * 0]).view(5, 4)),
        ("relation_head.from_classes.weight", lambda weight: weight.T),
    ):
        before, after = (arrange(weights[f"roi_heads.{key}"]) for weights in (old, new))
        assert torch.equal(after[rows].cpu(), before[[0, 2, 4]])
    frozen = SceneGraphTrainer(shapes_config(tmp_path, settings | {"MODEL.FREEZE": "detector"}))
    with pytest.raises(GPSNetError, match="would freeze untrained weights"):
        frozen.resume_or_load(resume=False)


def test_a_frozen_backbone_can_be_left_out_for_its_checksum(tmp_path, shapes):
    for name in ("backbone", "other"):
        torch.save(timm.create_model("resnet10t").state_dict(), tmp_path / f"{name}.pth")
    settings = {"MODEL.TIMM.SAVE_WEIGHTS": False, "MODEL.TIMM.TRAIN_NORM": False}
    settings |= {"MODEL.TIMM.WEIGHTS": str(tmp_path / "backbone.pth")}
    train(shapes_config(tmp_path, settings | {"MODEL.BACKBONE.FREEZE_AT": 5}))
    weights = tmp_path / "model_final.pth"
    assert [key for key in torch.load(weights)["model"] if "bottom_up" in key] == [
        "backbone.bottom_up.checksum"
    ]
    predictor = SceneGraphPredictor(weights, ["MODEL.TIMM.WEIGHTS", str(tmp_path / "backbone.pth")])
    assert len(predictor(shapes / "images/test_0000.jpg").pairs)
    with pytest.raises(GPSNetError, match="trained on other weights"):
        SceneGraphPredictor(weights, ["MODEL.TIMM.WEIGHTS", str(tmp_path / "other.pth")])


def test_files_that_would_run_code_are_refused(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": Toucher(marker)}))
    torch.save({"model": Toucher(marker)}, tmp_path / "a.pth")
    for name in ("a.pkl", "a.pth"):
        with pytest.raises(GPSNetError, match="holds more than weights"):
            SceneGraphCheckpointer(torch.nn.Linear(1, 1)).load(str(tmp_path / name))
    torch.save({}, tmp_path / "b.pth")  # a harmless file, whose name begins another's
    disguised = (tmp_path / "a.pkl").rename(tmp_path / "b.pth?matching_heuristics=.pkl")
    with contextlib.suppress(ValueError):
        SceneGraphCheckpointer(torch.nn.Linear(1, 1)).load(str(disguised))
    (tmp_path / "a.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{marker}']")
    with pytest.raises(GPSNetError, match="a.yaml"):
        load_config(tmp_path / "a.yaml")
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_model_zoos_pickles_load(tmp_path, protocol):
    content = {"model": {"weight": np.full((1, 1), 7, np.float32)}, "__author__": "Detectron2"}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    model = torch.nn.Linear(1, 1, bias=False)
    SceneGraphCheckpointer(model).load(str(tmp_path / "a.pkl"))
    assert model.weight.item() == 7


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    checkpointer = SceneGraphCheckpointer(torch.nn.Linear(1, 1), str(tmp_path))
    checkpointer.save("model")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(TypeError):
        checkpointer.save("model", unsavable=(n for n in ()))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_starting_from_another_architecture_is_refused(tmp_path):
    weights = {"MODEL.WEIGHTS": str(RELEASED / "model.pth"), "MODEL.FINE_TUNE": True}
    with pytest.raises(GPSNetError, match="model.pth is of another architecture"):
        train(shapes_config(tmp_path, weights))
