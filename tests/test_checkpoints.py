import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, config_from_checkpoint, read_graphs
from gpsnet_d2.config import load_config
from gpsnet_d2.data.shapes import VOCABULARY
from gpsnet_d2.engine.checkpoint import SceneGraphCheckpointer
from tests.helpers import ROOT, shapes_config


def edited(source, target, **changes):
    content = torch.load(source, weights_only=True)
    content["gpsnet"] |= changes
    torch.save(content, target)
    return str(target)


def test_a_checkpoint_describes_itself(barely_trained):
    content = torch.load(barely_trained, weights_only=True)
    assert content["gpsnet"]["format_version"] == 1
    assert str(barely_trained.parent) not in content["gpsnet"]["config"]
    assert content["model"]["roi_heads.relation_head.prior.counts"].sum() > 0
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


def test_a_newer_format_is_refused(barely_trained, tmp_path):
    with pytest.raises(GPSNetError, match="needs a newer gpsnet_d2"):
        config_from_checkpoint(edited(barely_trained, tmp_path / "a.pth", format_version=2))


def test_reordered_classes_are_refused_unless_fine_tuning(barely_trained, tmp_path):
    weights = edited(barely_trained, tmp_path / "a.pth", objects=VOCABULARY.objects[::-1])
    with pytest.raises(GPSNetError, match="object class 0 is 'diamond' against 'circle'"):
        shapes_config(settings={"MODEL.WEIGHTS": weights})
    cfg = shapes_config(settings={"MODEL.WEIGHTS": weights, "MODEL.FINE_TUNE": True})
    assert tuple(cfg.MODEL.OBJECT_NAMES) == VOCABULARY.objects


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_files_that_would_run_code_are_refused(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": Toucher(marker)}))
    torch.save({"model": Toucher(marker)}, tmp_path / "a.pth")
    for name in ("a.pkl", "a.pth"):
        with pytest.raises(GPSNetError, match="holds more than weights"):
            SceneGraphCheckpointer(torch.nn.Linear(1, 1)).load(str(tmp_path / name))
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
