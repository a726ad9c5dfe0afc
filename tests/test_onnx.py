"""Export to ONNX, and prediction with the exported file."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, configure_for_data, model_zoo, read_graphs
from gpsnet_d2.cli.main import main
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.deployment import export
from gpsnet_d2.jobs.runs import train
from tests.helpers import IMAGE, RELEASED, ROOT, SMALL_RUN, gpsnet, override

OUTPUTS = ["boxes", "labels", "scores", "pairs", "predicates", "relation_scores"]
SETTINGS = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.3", "TEST.TAIL_TAU", "0.3"]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    options = ["--set", *SETTINGS[:2], "--set", *SETTINGS[2:]]
    assert main(["export-onnx", str(path), "--weights", str(trained), *options]) == 0
    return path


def run(path, pixels):
    session = onnxruntime.InferenceSession(path)
    assert [output.name for output in session.get_outputs()] == OUTPUTS
    return dict(zip(OUTPUTS, session.run(None, {"image": pixels}), strict=True))


def test_the_file_holds_its_names_and_no_local_path(exported):
    metadata = onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["objects"])) == VOCABULARY.objects
    assert tuple(json.loads(metadata["predicates"])) == VOCABULARY.predicates
    assert str(ROOT).encode() not in exported.read_bytes()
    onnx.checker.check_model(exported)


@pytest.mark.parametrize("size", [(192, 128), (1000, 667), (150, 128), (97, 61)])
def test_it_gives_torchs_graph_at_any_size(exported, trained, shapes, size):
    ours = SceneGraphPredictor(exported)
    theirs = SceneGraphPredictor(trained, [*SETTINGS, "MODEL.PRECISION", "fp32"])
    for number in range(3):
        image = Image.open(shapes / f"images/test_000{number}.jpg").resize(size)
        actual, expected = ours(image), theirs(image)
        assert sorted(actual.triplets()) == sorted(expected.triplets()) != []
        np.testing.assert_allclose(actual.relation_scores, expected.relation_scores, atol=0.03)
        boxes = [sorted(graph.boxes.tolist(), key=sum) for graph in (actual, expected)]
        np.testing.assert_allclose(*boxes, atol=size[0] / 200)


@pytest.mark.parametrize("shape", [(128, 192), (1, 1), (3, 900), (700, 2), (1, 5000)])
def test_an_image_without_objects(exported, shape):
    outputs = run(exported, np.full((*shape, 3), 240, np.uint8))
    assert [value.shape for value in outputs.values()] == [(0, 4), (0,), (0,), (0, 2), (0,), (0,)]


def test_an_image_with_one_object(exported, shapes):
    graph = next(read_graphs(shapes / "test.jsonl"))
    x1, y1, x2, y2 = graph.boxes[0].astype(int)
    pixels = np.full((128, 192, 3), 240, np.uint8)
    pixels[y1:y2, x1:x2] = np.array(Image.open(graph.path))[y1:y2, x1:x2]
    outputs = run(exported, pixels)
    np.testing.assert_allclose(outputs["boxes"], graph.boxes[:1], atol=5)
    assert outputs["pairs"].shape == (0, 2)


def test_the_command_predicts_without_torch(exported, shapes, tmp_path):
    arguments = ["predict", str(shapes / "images/test_0000.jpg"), "--weights", str(exported)]
    program = f"""
import sys
from gpsnet_d2.cli.main import main
assert main({[*arguments, "--output", str(tmp_path)]}) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    assert next(read_graphs(tmp_path / "graphs.jsonl")).triplets()


def test_what_the_file_cannot_do_is_refused(exported, shapes, tmp_path):
    with pytest.raises(GPSNetError, match="names and settings inside"):
        SceneGraphPredictor(exported, ["TEST.TAIL_TAU", 1])
    with pytest.raises(GPSNetError, match="boxes"):
        SceneGraphPredictor(exported)(shapes / "images/test_0000.jpg", [[5, 5, 40, 40]])
    (tmp_path / "text.onnx").write_text("no model")
    with pytest.raises(GPSNetError, match="text.onnx cannot be loaded"):
        SceneGraphPredictor(tmp_path / "text.onnx")


@pytest.mark.parametrize(("model", "cause"), [("mask", "masks"), ("neck", "its backbone")])
def test_other_models_get_a_clear_refusal(capsys, tmp_path, model, cause):
    weights = RELEASED / model / "model.pth"
    status, _, errors = gpsnet(capsys, "export-onnx", tmp_path / "a.onnx", "--weights", weights)
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert cause in errors


def test_a_file_that_disagrees_with_torch_is_not_kept(capsys, tmp_path, monkeypatch):
    def spoil(model):
        for weight in model.graph.initializer:
            if weight.name.endswith("predicate_head.classifier.bias"):
                values = onnx.numpy_helper.to_array(weight).copy()
                values[4] += 50
                weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
        return model

    monkeypatch.setattr(export, "quantise", spoil)
    path = tmp_path / "a.onnx"
    path.write_text("earlier")
    arguments = ("export-onnx", path, "--weights", RELEASED / "model.pth", "--int8")
    assert "a.onnx exists" in gpsnet(capsys, *arguments)[2]
    assert "agrees with torch on only" in gpsnet(capsys, *arguments, "--overwrite")[2]
    assert path.read_text() == "earlier"


def test_a_fast_faster_rcnn_exports(tmp_path):
    cfg = override(model_zoo.get_config("vg150/fast_R_50_FPN"), SMALL_RUN)
    small = {"MODEL.TIMM.NAME": "resnet10t", "MODEL.TIMM.WEIGHTS": "", "MODEL.FREEZE": "nothing"}
    configure_for_data(override(cfg, small | {"OUTPUT_DIR": str(tmp_path)}))
    train(cfg)
    options = ["--weights", str(tmp_path / "model_final.pth")]
    assert main(["export-onnx", str(tmp_path / "model.onnx"), *options]) == 0
    pixels = np.random.default_rng(0).integers(0, 255, (70, 333, 3), np.uint8)
    outputs = run(tmp_path / "model.onnx", pixels)
    assert len(outputs["pairs"]) == 100
    assert (outputs["boxes"] <= [333, 70, 333, 70]).all()


@pytest.mark.hub
def test_the_starter_with_the_users_names_at_odd_shapes(tmp_path):
    path, names = tmp_path / "starter.onnx", ["person", "peaked cap", "forklift"]
    assert main(["export-onnx", str(path), "--objects", ",".join(names), "--int8"]) == 0
    assert path.stat().st_size < 120e6
    predictor, image = SceneGraphPredictor(path), Image.open(IMAGE)
    assert predictor.vocabulary.objects == tuple(names)
    assert ("person", "wear", "peaked cap") in predictor(image).triplets()
    panorama = Image.new("RGB", (2400, 600), "white")
    panorama.paste(image, (1800, 0))
    graph = predictor(panorama)
    assert graph.boxes[graph.labels.index("person"), 0] > 1750
    assert len(predictor(Image.new("RGB", (1, 1), "white")).pairs) == 0
    assert (predictor(image.resize((120, 300))).boxes <= [120, 300, 120, 300]).all()
