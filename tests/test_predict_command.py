import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from gpsnet_d2 import read_graphs
from gpsnet_d2.graph.scene_graph import TopK
from gpsnet_d2.media.sources import pixels_of
from tests.fakes import write_video
from tests.helpers import RELEASED, ROOT, content, files_in, gpsnet, run_script, score, write_lines


@pytest.fixture
def predict(capsys, barely_trained, tmp_path):
    def run(*arguments):
        common = ("--weights", barely_trained, "--output", tmp_path / "out")
        status, output, errors = gpsnet(capsys, "predict", *arguments, *common)
        assert output == ""
        return status, errors

    return run


def test_a_folder_of_awkward_images(predict, shapes, tmp_path):
    for name in ("a/same.JPG", "b/same.JPG", "b/фото é.jpeg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(shapes / "images/test_0000.jpg", tmp_path / name)
    Image.new("L", (1, 1)).save(tmp_path / "pixel.png")
    Image.new("L", (5000, 1)).save(tmp_path / "thin.png")
    (tmp_path / "broken.jpg").write_text("not an image")
    status, errors = predict(tmp_path)
    assert status == 1
    assert "broken.jpg is unreadable" in errors
    assert "thin.png is 5000 x 1" in errors
    graphs = list(read_graphs(tmp_path / "out/graphs.jsonl"))
    assert len(graphs) == len(list((tmp_path / "out/pictures").iterdir())) == 4
    assert {graph.cuts for graph in graphs} == {(TopK(100, 1),)}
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


def test_every_kind_of_image_gives_the_plain_ones_graph(capsys, shapes, tmp_path):
    plain, exif = Image.open(shapes / "images/test_0000.jpg"), Image.Exif()
    exif[274] = 8
    grey = ImageOps.autocontrast(plain.convert("L"), cutoff=1)
    for name, image, options in (
        ("plain.png", plain, {}),
        ("plain_cmyk.tif", plain.convert("CMYK"), {}),
        ("plain_rgba.PNG", plain.convert("RGBA"), {}),
        ("plain_rotated.png", plain.rotate(-90, expand=True), {"exif": exif}),
        ("plain_turned.tif", plain.rotate(-90, expand=True), {"exif": exif}),
        ("grey.png", grey, {}),
        ("grey_16.png", Image.fromarray(np.array(grey, np.uint16) * 257), {}),
        ("grey_12.tiff", Image.fromarray(np.array(grey, np.uint16) * 16), {}),
        ("grey_float.tif", Image.fromarray((np.array(grey, np.float32) + 0.5) / 256), {}),
        ("grey_palette.gif", grey.convert("P"), {}),
    ):
        image.save(tmp_path / name, **options)
    for output in ("first", "second"):  # which must pass over the first one's pictures
        options = ("--weights", RELEASED / "neck/model.pth", "--output", tmp_path / output)
        assert gpsnet(capsys, "predict", tmp_path, *options)[0] == 0
    graphs = {Path(g.file_name).stem: g for g in read_graphs(tmp_path / "second/graphs.jsonl")}
    assert len(graphs) == 10
    for name, graph in graphs.items():
        assert content(graph) == content(graphs[name.split("_")[0]]), name
    assert content(graphs["grey"]) != content(graphs["plain"])


@pytest.fixture
def video(tmp_path):
    """2.5 seconds at 10 frames each, whose brightness counts the frames."""
    return write_video(tmp_path / "clip é.AVI", codec="mjpeg")


def test_a_video(predict, video, tmp_path):
    results = tmp_path / "out/graphs.jsonl"
    assert predict(video)[0] == 0
    graphs = list(read_graphs(results))
    assert [(g.frame, g.time, g.width) for g in graphs] == [(0, 0, 96), (10, 1, 96), (20, 2, 96)]
    assert [round(pixels_of(graph).mean() / 10) for graph in graphs[::-1]] == [20, 10, 0]
    whole = results.read_bytes()
    results.write_bytes(whole[: len(whole) // 2])
    assert predict(video, "--resume")[0] == 0
    assert results.read_bytes() == whole

    assert predict(video, "--every", 0, "--no-pictures", "--overwrite")[0] == 0
    assert [graph.frame for graph in read_graphs(results)] == list(range(25))
    assert not [*results.parent.glob("*/*.jpg"), *results.parent.glob("*.html")]


def test_broken_videos_are_named(predict, video, tmp_path):
    whole = video.read_bytes()
    video.write_bytes(whole[: whole.index(b"movi") + (len(whole) - whole.index(b"movi")) // 3])
    (tmp_path / "text.mp4").write_text("not a video")
    status, errors = predict(tmp_path)
    assert status == 1
    assert "clip é.AVI is damaged: it ends at" in errors
    assert "text.mp4 is unreadable" in errors
    assert next(read_graphs(tmp_path / "out/graphs.jsonl")).frame == 0


def start_machine(number, port, arguments):
    """One of two machines under `torchrun`, which meet over loopback."""
    options = ["--nnodes", 2, "--node-rank", number, "--master-addr", "127.0.0.1"]
    command = ["-m", "torch.distributed.run", *options, "--master-port", port, "-m", "gpsnet_d2"]
    return subprocess.Popen(
        [sys.executable, *map(str, [*command, *arguments])],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_processes_and_machines_give_what_one_process_gives(shapes, video, tmp_path):
    def arguments(output):
        inputs = (*sorted(shapes.glob("images/test_*")), video)
        return "predict", *inputs, "--weights", RELEASED / "neck/model.pth", "--output", output

    (tmp_path / "broken.jpg").write_text("not an image")
    for count in ("1", "2"):
        command, *rest = arguments(tmp_path / count)
        options = (tmp_path / "broken.jpg", *rest, "--processes", count)
        process = run_script("gpsnet", command, *options, OMP_NUM_THREADS=1)
        assert process.returncode == 1
        assert "holds 11 of 12" in process.stderr
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2")

    # The machines continue an interrupted run, and only the first can see its folder.
    graph_file = tmp_path / "2/graphs.jsonl"
    graph_file.write_bytes(graph_file.read_bytes()[: graph_file.stat().st_size // 4])
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    machines = [
        start_machine(number, port, [*arguments(tmp_path / folder), "--resume"])
        for number, folder in enumerate(["2", "elsewhere"])
    ]
    for machine in machines:
        errors = machine.communicate(timeout=300)[1]
        assert machine.returncode == 0, errors
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2")
    assert not (tmp_path / "elsewhere").exists()


def test_a_bad_model_leaves_the_earlier_results(predict, capsys, shapes, tmp_path):
    image, graph_file = shapes / "images/test_0000.jpg", tmp_path / "out/graphs.jsonl"
    assert predict(image)[0] == 0
    before = graph_file.read_bytes()
    for options, message in (
        (["--weights", image], "is damaged"),
        (["--weights", RELEASED / "classifier.pth"], "gpsnet classify"),
        (["--weights", RELEASED / "model.pth", "--objects", "cat"], "names"),
        (["--import", "no_such_module"], "there is no such module"),
    ):
        arguments = (image, "--output", graph_file.parent, "--overwrite", *options)
        assert message in gpsnet(capsys, "predict", *arguments)[2]
        assert graph_file.read_bytes() == before


def test_predicted_masks_reach_the_graph_file(capsys, tmp_path):
    options = ("--weights", RELEASED / "mask/model.pth", "--output", tmp_path)
    assert gpsnet(capsys, "predict", RELEASED / "shapes.png", *options)[0] == 0
    objects = json.loads((tmp_path / "graphs.jsonl").read_text())["objects"]
    masks = coco_mask.decode([item["segmentation"] for item in objects]).transpose(2, 0, 1)
    expected = np.load(RELEASED / "mask/masks.npz")["masks"]
    assert (masks != expected).sum() < 0.002 * expected.sum()


def test_results_cannot_replace_their_own_input(predict, shapes, tmp_path):
    assert predict(shapes / "images/test_0000.jpg")[0] == 0
    assert "both the input" in predict("--boxes", tmp_path / "out/graphs.jsonl", "--overwrite")[1]
