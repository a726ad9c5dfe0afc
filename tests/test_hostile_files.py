"""Each damaged file loads or gets our error, and each stated limit holds in little memory."""

import json
import pickle
import random
import resource
import shutil
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from gpsnet_d2 import GPSNetError, LabelGraph, config_from_checkpoint, label_builders, read_graphs
from gpsnet_d2.config import load_config
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.inference.given_objects import read_label_map
from gpsnet_d2.label_graph.datasets.sources import load_labelled_images
from gpsnet_d2.media.images import image_size, read_image
from tests import label_layouts
from tests.graph_layouts import FREE_TEXT_WRITERS, WRITERS, text_files, write_sgb_predictions
from tests.helpers import GPSNET, RELEASED, ROOT, Toucher, shapes_config, write_lines

PIECES = (b"", b"-1", b"1e999", b"null", b'"', b"[" * 5000, b"\xff", b"\0", b",", b"\n", b"9" * 30)
PIECES += (b"{}", b"NaN", b"\\ud800", b"true")


def fuzz(path, read, rounds=150, reach=None, folder=None):
    """Returns how many of the damaged copies were refused, by an error that names the `folder`."""
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    read(path)
    for _ in range(rounds):
        start = rng.randrange(reach or len(whole))
        piece = rng.choice([*PIECES, rng.randbytes(2), whole[rng.randrange(len(whole)) :][:40]])
        end = len(whole) if rng.random() < 0.1 else start + rng.choice([0, 1, 1, len(piece), 20])
        path.write_bytes(whole[:start] + piece + whole[end:])
        try:
            read(path)
        except GPSNetError as error:
            assert str(folder or path.parent) in str(error)
            refused += 1
    path.write_bytes(whole)
    return refused


@pytest.mark.parametrize("write", [*WRITERS, *FREE_TEXT_WRITERS, write_sgb_predictions])
def test_every_data_set_format(write, tmp_path):
    write(tmp_path)
    for path in text_files(tmp_path):
        assert fuzz(path, lambda _: load_dataset(tmp_path, "test"), 100, folder=tmp_path) > 33


def test_the_graph_file(tmp_path):
    shutil.copy(RELEASED / "graphs.jsonl", tmp_path)
    assert fuzz(tmp_path / "graphs.jsonl", lambda path: list(read_graphs(path)), 1000) > 100


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (LabelGraph.load("vrd_predicates").to_text(), LabelGraph.load),
        ("name,kind\ndog,pet\ncat,pet|wild\nsaw,tool\n", label_builders.from_hierarchy),
        ("class,striped,wet\nzebra,1,0\nseal,0,1\n", label_builders.from_attribute_table),
        ("file_name,a,b\nx.jpg,p|q,r\ny.jpg,-,\n", lambda path: load_labelled_images(str(path))),
        ('{"couch": "sofa", "zebra": null}', read_label_map),
        ("MODEL:\n  RPN:\n    IN_FEATURES: [p3]\nSOLVER:\n  STEPS: (3,)\nSEED: 1\n", load_config),
    ],
    ids=["label graph", "hierarchy", "attributes", "table", "label map", "config"],
)
def test_the_files_that_users_write(text, read, tmp_path):
    path = tmp_path / "file"
    path.write_text(text)
    assert fuzz(path, read, 300) > 30


@pytest.mark.parametrize("name", ["cifar100", "awa", "sun397", "nuswide"])
def test_the_public_label_sets(name, tmp_path, monkeypatch):
    folder = tmp_path / "label_graphs" / name
    getattr(label_layouts, f"write_{name}")(folder)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))

    def read(_):
        load_labelled_images(f"{name}_train")

    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix != ".jpg"]
    assert sum(fuzz(path, read, 25, folder=folder) for path in files) > 10


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "webp", "bmp"])
def test_images(suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(label_layouts.pixels(0, 12)).save(path, exif=exif)
    assert fuzz(path, lambda path: (image_size(path), read_image(path)), 200) > 10


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_checkpoints(tmp_path):
    path = shutil.copy(RELEASED / "model.pth", tmp_path / "model.pth")
    assert fuzz(tmp_path / path.name, config_from_checkpoint, 40, reach=30_000) > 10


def test_a_config_cannot_run_code_through_a_proposal_file(tmp_path):
    path = tmp_path / "proposals.pkl"
    path.write_bytes(pickle.dumps(Toucher(tmp_path / "ran")))
    with pytest.raises(GPSNetError, match="holds more than boxes"):
        shapes_config(settings={"DATASETS.PROPOSAL_FILES_TRAIN": (str(path),)})
    assert not (tmp_path / "ran").exists()


def capped(gigabytes, *arguments):
    """The status and the messages of a command that has this much memory, and two minutes."""
    process = subprocess.run(
        [sys.executable, *GPSNET, *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2),
        env={"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in process.stderr
    assert "Warning" not in process.stderr
    return process.returncode, process.stdout + process.stderr


def line_of(path, count):
    rng = random.Random(0)
    corners = [(rng.uniform(0, 100), rng.uniform(0, 100)) for _ in range(count)]
    objects = [{"label": "circle", "box": [x, y, x + 20, y + 20]} for x, y in corners]
    return {"file_name": str(path), "objects": objects}


def test_past_the_limits_a_file_is_refused(tmp_path):
    with (tmp_path / "long.jsonl").open("wb") as file:
        file.truncate(20 * 2**30)  # sparse
    assert "the limit is 256 MB in a line" in capped(1, "check", tmp_path / "long.jsonl")[1]

    bomb = tmp_path / "bomb.png"
    Image.new("L", (1, 1)).save(bomb)
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    whole = bomb.read_bytes()
    bomb.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    status, output = capped(1, "check", write_lines(tmp_path / "a.jsonl", line_of(bomb, 1001)))
    assert status == 1
    assert "the limit is 1000 in an image" in output
    assert "exceeds limit of 178956970 pixels" in output


def test_at_the_limits_an_image_is_predicted(barely_trained, tmp_path):
    Image.new("L", (14_000, 12_700), 200).save(tmp_path / "huge.png", compress_level=1)
    boxes = write_lines(tmp_path / "boxes.jsonl", line_of(tmp_path / "huge.png", 1000))
    options = ("--weights", barely_trained, "--output", tmp_path / "out")
    status, output = capped(3, "predict", "--boxes", boxes, *options)
    assert status == 0, output
    assert len(json.loads((tmp_path / "out/graphs.jsonl").read_text())["objects"]) == 1000
