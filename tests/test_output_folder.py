"""What `gpsnet predict` does around its model, which is a stand-in here."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, read_graphs
from gpsnet_d2.inference import predictor, worker
from gpsnet_d2.inference.threads import map_in_threads
from gpsnet_d2.locks import output_lock
from gpsnet_d2.tasks import Task
from tests.fakes import FakeBackend, write_video
from tests.helpers import ROOT, files_in, gpsnet, write_lines

OBJECTS = [{"label": "cat", "box": [2, 2, 20, 20]}, {"label": "mat", "box": [5, 10, 39.5, 28]}]


@pytest.fixture(autouse=True)
def backend(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["IMG_20240612.jpg", "b.bmp", "c.png"], 1):
        save(f"pictures/{name}", 50 * number)
    backend = FakeBackend()
    monkeypatch.setattr(predictor, "open_backend", lambda options: backend)
    return backend


@pytest.fixture
def predict(capsys):
    def run(*arguments, output="out"):
        status, _, errors = gpsnet(capsys, "predict", *arguments, "--output", output)
        return status, errors

    return run


def visible_files(folder):
    return files_in(folder, "[!.]*")


def save(path, brightness):
    Path(path).parent.mkdir(exist_ok=True)
    Image.new("L", (40, 30), brightness).save(path)


def test_originals_in_the_output_folder_are_kept_and_read(predict):
    originals = visible_files("pictures")
    for flags in ([], ["--overwrite"], ["--resume"]):
        status, errors = predict("pictures", *flags, output=".")
        assert (status, "holds 3 of 3" in errors) == (0, True)
    assert "holds 3 of 3" in predict(*Path("pictures").iterdir(), "--overwrite", output=".")[1]
    assert "holds 3 of 3" in predict(".", output="other")[1]
    assert predict("pictures", "--overwrite", "--no-pictures", output=".")[0] == 0
    assert visible_files("pictures") == originals
    assert not Path("report.html").exists()


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
@pytest.mark.parametrize("name", ["graphs.jsonl", "settings.json", "report.html"])
def test_a_users_own_file_is_never_replaced(predict, name, flag):
    Path("out").mkdir()
    Path("out", name).write_text('{"file_name": "a.jpg", "objects": []}')
    before = visible_files("out")
    assert f"{name} is not our output" in predict("pictures", flag)[1]
    assert visible_files("out") == before


@pytest.mark.parametrize("name", ["graphs.jsonl", "report.html"])
def test_a_result_that_the_user_has_corrected_is_never_replaced(predict, name):
    predict("pictures")
    Path("out", name).write_bytes(Path("out", name).read_bytes().replace(b'"cat"', b'"dog"'))
    before = visible_files("out")
    assert "has been changed" in predict("pictures", "--overwrite")[1]
    assert visible_files("out") == before


def test_a_picture_that_the_user_has_changed_is_kept(predict):
    predict("pictures")
    changed = next(Path("out/pictures").glob("b_*"))
    changed.write_bytes(b"retouched")
    status, errors = predict("pictures/b.bmp", "--overwrite")
    assert (status, f"{changed} has been changed" in errors) == (0, True)
    assert visible_files("out/pictures") == {changed.name: b"retouched"}


@pytest.mark.parametrize(
    "inputs", [["picture"], ["pictures", "typo"], ["broken.jpg", "broken.mp4"], ["--boxes", "none"]]
)
def test_bad_inputs_leave_the_earlier_results(predict, inputs):
    for name in ("broken.jpg", "broken.mp4"):
        Path(name).write_text("text")
    predict("pictures")
    before = visible_files("out")
    assert predict(*inputs, "--overwrite")[0] == 1
    assert visible_files("out") == before


def test_a_run_without_any_result_does_not_block_the_next(predict):
    assert predict("picture")[0] == 1
    assert predict("pictures")[0] == 0


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_results_without_a_record_as_version_0_2_wrote_them(predict, flag):
    predict("pictures", output=".")
    before = visible_files(".")
    for hidden in Path().glob(".*"):
        hidden.unlink()
    assert "holds 3 of 3" in predict("pictures", flag, output=".")[1]
    assert visible_files(".") == before
    for hidden in Path().glob(".*"):
        hidden.unlink()
    predict("pictures", "--overwrite", "--no-pictures", output=".")
    assert sorted(visible_files("pictures")) == ["IMG_20240612.jpg", "b.bmp", "c.png"]


def test_resuming_redoes_only_the_images_that_changed(predict, backend):
    write_video("pictures/clip.mp4")
    predict("pictures")
    times = Path("pictures/b.bmp").stat()
    save("pictures/b.bmp", 255)  # of the same length, and then of the same date
    os.utime("pictures/b.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    save("pictures/a_new.png", 9)
    backend.inputs.clear()
    assert predict("pictures", "--resume")[0] == 0
    assert [Path(item.name).name for item in backend.inputs] == ["a_new.png", "b.bmp"]
    predict("pictures", output="fresh")
    assert visible_files("out") == visible_files("fresh")
    for option in (["--objects", "cat"], ["--vocabulary", "vrd"], ["--every", 2]):
        assert "other weights, boxes or settings" in predict("pictures", "--resume", *option)[1]


def test_a_run_that_was_cut_anywhere_resumes(predict):
    write_video("pictures/clip.mp4")
    predict("pictures", "--no-pictures")
    whole = Path("out/graphs.jsonl").read_bytes()
    for length in (0, 9, whole.index(b"\n"), whole.index(b"\n") + 1, len(whole) - 9):
        Path("out/graphs.jsonl").write_bytes(whole[:length])
        assert predict("pictures", "--no-pictures", "--resume")[0] == 0
        assert Path("out/graphs.jsonl").read_bytes() == whole


def test_one_run_at_a_time(predict):
    with output_lock("out"):
        assert "another run is writing" in predict("pictures")[1]


def test_what_was_not_read_is_said(predict):
    Path("pictures/notes.txt").write_text("text")
    page = Image.new("L", (9, 9))
    page.save("pictures/scan.tif", save_all=True, append_images=[page])
    status, errors = predict("pictures")
    assert status == 0
    assert "1 file was passed over (1 .txt)" in errors
    assert "scan.tif has several pages or frames; only the first was read" in errors
    with pytest.warns(UserWarning, match="only the first"):
        SceneGraphPredictor()("pictures/scan.tif")


def test_each_image_is_opened_once(predict, monkeypatch):
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or open_image(file))
    predict("pictures")
    assert len(opened) == 3


def test_drawing_overlaps_the_model(predict, backend, monkeypatch):
    """The first picture cannot be finished until the model has taken the second image."""
    second_is_predicted = threading.Event()
    output_for, draw_picture = backend.output_for, worker.draw_picture

    def predict_one(item):
        if item.name.endswith("b.bmp"):
            second_is_predicted.set()
        return output_for(item)

    def draw(*arguments):
        assert second_is_predicted.wait(20)
        return draw_picture(*arguments)

    monkeypatch.setattr(backend, "output_for", predict_one)
    monkeypatch.setattr(worker, "draw_picture", draw)
    assert predict("pictures")[0] == 0


def test_threads_keep_the_order_and_hold_few_items():
    taken = []

    def numbers():
        for number in range(50):
            taken.append(number)
            yield number
        raise GPSNetError("the end is broken")

    results = map_in_threads(lambda number: -number, numbers(), threads=3, ahead=4)
    for number in range(50):
        assert next(results) == -number
        assert len(taken) <= number + 5
    with pytest.raises(GPSNetError, match="broken"):
        next(results)


@pytest.mark.parametrize(("videos", "shares"), [(1, 3), (3, 2)])
def test_shares_cover_the_work_once(videos, shares):
    paths = [str(write_video(f"{number}.mp4")) for number in range(videos)]
    jobs = [worker.Job(path, path, is_video=True) for path in paths]
    jobs += [worker.Job(str(path), path.name) for path in Path("pictures").iterdir()]
    runner = worker.Worker(worker.PredictOptions(draws=False))
    parts = [[result.line for result in runner.run(jobs, n, shares)] for n in range(shares)]
    assert all(parts)
    assert sorted(line for part in parts for line in part) == sorted(
        result.line for result in runner.run(jobs)
    )


@pytest.mark.parametrize(("scale", "message"), [(4, "another size"), (1 / 40, "normalised")])
def test_boxes_at_the_wrong_scale_are_refused(predict, scale, message):
    boxes = scale * np.array([item["box"] for item in OBJECTS])
    line = {"file_name": "pictures/b.bmp", "objects": [{"box": box} for box in boxes.tolist()]}
    status, errors = predict("--boxes", write_lines(Path("boxes.jsonl"), line))
    assert (status, message in errors, Path("out").exists()) == (1, True, False)
    for image in ("pictures/b.bmp", np.zeros((30, 40, 3), np.uint8)):
        with pytest.raises(GPSNetError, match=message):
            SceneGraphPredictor()(image, boxes)


def test_given_objects_keep_the_users_own_keys(predict):
    objects = [OBJECTS[0] | {"track": 4}, OBJECTS[1]]
    line = {"file_name": "pictures/b.bmp", "camera": "east", "objects": objects}
    assert predict("--boxes", write_lines(Path("boxes.jsonl"), line, line))[0] == 0
    assert "holds 2 of 2" in predict("--boxes", "boxes.jsonl", "--resume")[1]
    result = json.loads(Path("out/graphs.jsonl").read_text().splitlines()[0])
    assert (result["camera"], result["objects"][0]["track"]) == ("east", 4)


def test_a_model_without_appearance_opens_no_image(predict, backend, monkeypatch):
    backend.needs_pixels = False
    boxes, labels = [item["box"] for item in OBJECTS], ["cat", "mat"]
    model = SceneGraphPredictor()
    assert model("pictures/b.bmp", boxes, labels).height == 30
    assert model(None, boxes, labels).draw().width > 0
    with pytest.raises(GPSNetError, match="normalised"):
        model(None, np.array(boxes) / 40, labels)
    with pytest.raises(GPSNetError, match="cannot detect"):
        model("pictures/b.bmp")

    monkeypatch.delattr(Image, "open")
    for size, expected in ((None, (40, 28)), ((64, 48), (64, 48))):
        graph = model(None, boxes, labels, size=size)
        assert (graph.width, graph.height) == expected
    line = {"file_name": "pictures/b.bmp", "width": 40, "height": 30, "objects": OBJECTS}
    assert predict("--boxes", write_lines(Path("a.jsonl"), line), "--no-pictures")[0] == 0
    line = {"file_name": "absent.jpg", "objects": OBJECTS}
    assert predict("--boxes", write_lines(Path("b.jsonl"), line), "--overwrite")[0] == 0
    assert next(read_graphs("out/graphs.jsonl")).triplets() == [("cat", "on", "mat")]
    assert all(item.pixels is None for item in backend.inputs)


def test_the_task_follows_from_the_labels(backend):
    backend.coarse_labels, backend.takes_any_label = ["animal"], True
    model, boxes = SceneGraphPredictor(), [item["box"] for item in OBJECTS]
    for labels in (["cat", "mat"], ["cat", None], ["animal", "mat"], ["ocelot", "MAT"]):
        graph = model("pictures/b.bmp", boxes, labels)
    assert graph.labels == ["ocelot", "mat"]
    model("pictures/b.bmp")
    tasks = [Task.PREDCLS, Task.SGCLS, Task.SGCLS, Task.PREDCLS, Task.SGDET]
    assert [item.task for item in backend.inputs] == tasks


def test_bytes_in_and_a_dict_out(predict):
    predict("pictures/c.png")
    graph = SceneGraphPredictor()(Path("pictures/c.png").read_bytes())
    line = json.loads(Path("out/graphs.jsonl").read_text())
    assert graph.to_dict() == line | {"file_name": "image"}
    assert graph.draw().width > 0
    with pytest.raises(GPSNetError, match="of 4 bytes is unreadable"):
        SceneGraphPredictor()(b"text")


def test_the_command_needs_neither_heavy_imports_nor_unix():
    program = """
import signal, sys
del signal.SIGPIPE
from tests.fakes import FakeBackend
from gpsnet_d2.cli.main import main
from gpsnet_d2.inference import predictor
predictor.open_backend = lambda options: FakeBackend()
assert main(["predict", "pictures", "--output", "out"]) == 0
heavy = {"torch", "detectron2", "matplotlib", "networkx", "av", "cv2", "h5py"} & set(sys.modules)
assert not heavy, heavy
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
