import shutil

import pytest
from PIL import Image

from gpsnet_d2 import read_graphs
from gpsnet_d2.structures.scene_graph import Cut
from tests.helpers import gpsnet, score, write_lines


@pytest.fixture
def predict(capsys, barely_trained, tmp_path):
    def run(*arguments):
        common = ("--weights", barely_trained, "--output", tmp_path / "out")
        status, output, errors = gpsnet(capsys, "predict", *arguments, *common)
        assert output == ""
        return status, errors

    return run


def test_a_folder_of_awkward_photographs(predict, shapes, tmp_path):
    for name in ("a/same.JPG", "b/same.JPG", "b/фото é.jpeg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(shapes / "images/test_0000.jpg", tmp_path / name)
    Image.new("L", (1, 1)).save(tmp_path / "pixel.png")
    Image.new("L", (5000, 1)).save(tmp_path / "thin.png")
    (tmp_path / "broken.jpg").write_text("not a photograph")
    status, errors = predict(tmp_path)
    assert status == 1
    assert "broken.jpg is unreadable" in errors
    assert "thin.png is 5000 x 1" in errors
    graphs = list(read_graphs(tmp_path / "out/graphs.jsonl"))
    assert len(graphs) == len(list((tmp_path / "out/pictures").iterdir())) == 4
    assert {graph.cuts for graph in graphs} == {(Cut(100, 1),)}
    assert "holds 4 of 6" in predict(tmp_path, "--resume")[1]


def test_results_are_kept_and_an_interrupted_run_continues(predict, capsys, shapes, tmp_path):
    arguments, results = (
        ("--boxes", shapes / "test.jsonl", "--no-pictures"),
        tmp_path / "out/graphs.jsonl",
    )
    assert predict(*arguments)[0] == 0
    whole = results.read_bytes()
    assert score(capsys, shapes / "test.jsonl", results)["R@100"] > 0
    results.write_bytes(whole[: len(whole) // 2])
    assert "--resume" in predict(*arguments)[1]
    assert (
        "other weights, boxes or settings"
        in predict(*arguments, "--resume", "--set", "TEST.TAIL_TAU", 1)[1]
    )
    assert predict(*arguments, "--resume")[0] == 0
    assert results.read_bytes() == whole


def test_another_detectors_boxes(predict, shapes, tmp_path):
    objects = [
        {"label": "Disc", "box": [5.123456789, 5, 40, 40], "score": 0.123456789},
        {"label": "blob", "box": [50, 5, 90, 40]},
        {"label": "square", "box": [-5, 60, 40, 60]},
    ]
    line = {"file_name": str(shapes / "images/test_0000.jpg"), "image_id": 7, "objects": objects}
    boxes = write_lines(tmp_path / "boxes.jsonl", line)
    assert (
        "boxes.jsonl:1: the model has no label 'Disc'; the nearest" in predict("--boxes", boxes)[1]
    )
    table = write_lines(tmp_path / "map.json", {"disc": "circle", "blob": None})
    assert predict("--boxes", boxes, "--label-map", table)[0] == 0
    (graph,) = read_graphs(tmp_path / "out/graphs.jsonl")
    assert (graph.image_id, graph.labels[::2]) == (7, ["circle", "square"])
    assert graph.boxes.tolist() == [item["box"] for item in objects]
    assert graph.object_scores[::2].tolist() == [0.123456789, 1]
    assert 0 < graph.object_scores[1] < 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [(("TEST.TAU", 1), "no config key TEST.TAU"), (("TEST.TAIL_TAU", "much"), "a value like 0.0")],
)
def test_a_bad_setting(predict, shapes, setting, message):
    assert message in predict(shapes, "--set", *setting)[1]
