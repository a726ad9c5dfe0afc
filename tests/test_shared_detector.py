"""The converted detector, against values that Scene-Graph-Benchmark's code computed."""

import argparse
import json

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from gpsnet_d2 import GPSNetError, config_from_checkpoint, configure_for_data, model_zoo
from gpsnet_d2.cli import convert_detector
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.training.checkpoint import load_model
from tests.helpers import HEAD, IMAGE, REFERENCE, ROOT, SMALL_RUN, override, write_lines
from tests.seeded import seeded_detector_weights, seeded_image

RELEASED = np.load(REFERENCE / "shared_detector_released.npz")
NARROW = {
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.NUM_GROUPS": 2,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.PRECISION": "fp32",
}


def convert(*arguments, settings=NARROW):
    parser = argparse.ArgumentParser()
    convert_detector.add_arguments(parser)
    options = [word for pair in settings.items() for word in ("--set", *pair)]
    convert_detector.run(parser.parse_args([str(word) for word in (*arguments, *options)]))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """As that code saves it: from DDP, with an optimizer, in torch's old format."""
    weights = seeded_detector_weights(json.loads(str(RELEASED["shapes"])))
    for level, anchors in enumerate(RELEASED["anchors"]):
        weights[f"rpn.anchor_generator.cell_anchors.{level}"] = torch.from_numpy(anchors)
    weights["roi_heads.attribute.predictor.att_score.bias"] = torch.zeros(201)
    content = {
        "model": {f"module.{key}": value for key, value in weights.items()},
        "optimizer": {"state": {}},
        "iteration": 50000,
    }
    path = tmp_path_factory.mktemp("released") / "model_final.pth"
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture(scope="module")
def converted(released):
    convert(released, released.with_name("converted.pth"))
    return released.with_name("converted.pth")


def assert_released(key, values, atol):
    np.testing.assert_allclose(values, RELEASED[key], rtol=0, atol=atol, err_msg=key)


def distances(key, boxes):
    """From each released box to each of ours. Those whose scores nearly tie may change places."""
    return torch.cdist(torch.from_numpy(RELEASED[key]), boxes.tensor, p=1)


@torch.no_grad()
def test_boxes_scores_and_features_are_the_released_codes(converted):
    cfg = config_from_checkpoint(converted)
    model, inputs = load_model(cfg), [{"image": seeded_image()}]
    features, _ = model.extract(inputs, propose=True)
    assert distances("proposals", features.proposals[0].proposal_boxes).amin(dim=1).max() < 0.02

    found = model(inputs)[0]["instances"]
    assert len(found) == len(RELEASED["boxes"])
    rows = distances("boxes", found.pred_boxes).argmin(dim=1)
    assert_released("boxes", found.pred_boxes.tensor[rows], 0.01)
    assert_released("scores", found.scores[rows], 1e-4)
    assert_released("labels", found.pred_classes[rows] + 1, 0)
    assert_released("features", model.roi_heads.detect(features)[0].appearance[rows], 1e-3)

    [given] = model.roi_heads.describe(features, [torch.from_numpy(RELEASED["given"])])
    assert_released("given_features", given.appearance, 1e-3)
    assert_released("given_logits", given.logits.roll(1, dims=1), 1e-3)
    names = cfg.MODEL.OBJECT_NAMES
    assert (names[0], names[77], names[-1]) == ("airplane", "man", "zebra")


def test_the_configs_anchors_are_the_released_codes():
    cfg = override(model_zoo.get_config(convert_detector.CONFIG), NARROW)
    cfg.MODEL.RELATION_ON = False
    assert_released("anchors", build_model(cfg).proposal_generator.anchor_generator.cell_anchors, 0)


def test_a_baseline_trains_on_it_and_leaves_it_unchanged(converted, tmp_path):
    cfg = model_zoo.get_config("vg150/motifs_X_101_FPN")
    narrow_head = {f"{HEAD}.NODE_DIM": 16, f"{HEAD}.UNION.DIM": 16, "TEST.DETECTIONS_PER_IMAGE": 8}
    override(cfg, NARROW | SMALL_RUN | narrow_head | {"MODEL.WEIGHTS": str(converted)})
    with pytest.raises(GPSNetError, match="trained on other classes"):
        configure_for_data(cfg.clone())

    names = config_from_checkpoint(converted).MODEL
    vocabulary = {"objects": names.OBJECT_NAMES, "predicates": names.PREDICATE_NAMES}
    (tmp_path / "vocabulary.json").write_text(json.dumps(vocabulary))
    objects = [{"label": "man", "box": [9, 9, 300, 400]}, {"label": "hat", "box": [50, 9, 200, 90]}]
    relations = [{"subject": 0, "predicate": "wearing", "object": 1}]
    line = {"file_name": IMAGE, "objects": objects, "relations": relations}
    data = (str(write_lines(tmp_path / "train.jsonl", line)),)
    override(
        cfg, {"DATASETS.TRAIN": data, "DATASETS.TEST": data, "OUTPUT_DIR": str(tmp_path / "run")}
    )
    configure_for_data(cfg)
    assert {"predcls/vg", "sgcls/vg", "sgdet/vg"} <= train(cfg).keys()
    trained = torch.load(tmp_path / "run/model_final.pth")["model"]
    for key, weight in torch.load(converted)["model"].items():
        assert "record" in key or torch.equal(trained[key], weight), key


def test_what_does_not_fit_is_refused(released, converted, tmp_path, shapes):
    output = tmp_path / "out.pth"
    with pytest.raises(GPSNetError, match="--overwrite"):
        convert(released, converted)
    with pytest.raises(GPSNetError, match="no checkpoint of Scene-Graph-Benchmark"):
        convert(ROOT / "tests/released/1/classifier.pth", output)
    with pytest.raises(GPSNetError, match=r"res4\.6.* is missing"):
        convert(released, output, settings=NARROW | {"MODEL.RESNETS.DEPTH": 101})
    with pytest.raises(
        GPSNetError, match=r"cls_score.weight is \(151, 32\), and should be \(5, 32"
    ):
        convert(released, output, "--names", shapes)
    assert not output.exists()
