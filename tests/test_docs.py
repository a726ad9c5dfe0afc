"""The manual's commands and programs, run in a folder that has the files that they name."""

import ast
import importlib
import re
import shlex
import shutil

import cv2
import pytest
from detectron2.config import CfgNode, get_cfg
from detectron2.data import DatasetCatalog
from detectron2.engine import default_argument_parser

from gpsnet_d2 import add_gpsnet_config
from gpsnet_d2.cli.main import build_parser, main
from gpsnet_d2.config import load_config
from gpsnet_d2.datasets.shapes import write_shapes
from gpsnet_d2.jobs import runs
from tests import label_layouts
from tests.helpers import (
    HEAD,
    IMAGE,
    ROOT,
    ready_model,
    shapes_config,
    training_step,
    write_lines,
)

PAGES = [*ROOT.glob("*.md"), ROOT / "datasets/README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT = ["SOLVER.MAX_ITER", "2", "SOLVER.WARMUP_ITERS", "0", "DATALOADER.NUM_WORKERS", "0"]
SHORT += ["INPUT.MIN_SIZE_TRAIN", "[64]", "INPUT.MIN_SIZE_TEST", "64"]
SMALL_DATA = ["DATASETS.TRAIN", "['small_train']", "DATASETS.TEST", "['small_test']"]


def blocks(page, languages):
    text = (ROOT / page).read_text()
    return re.findall(rf"```({languages})\n(.*?)```", text, re.DOTALL)


def commands(block):
    """Each line's words, without the `./run` that only enters the environment."""
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"^\./run (?=demo)", "gpsnet ", line), comments=True)
        if words and words != ["./run", "test"]:
            yield words[words[0] == "./run" :]


def training_arguments(words):
    return default_argument_parser().parse_args(words[words.index("train_net.py") + 1 :])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(DatasetCatalog, "data", dict(DatasetCatalog.data))
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg"):
        shutil.copy(IMAGE, name)
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 5, (512, 600))
    video.write(cv2.imread("photo.jpg"))
    video.release()
    objects = [{"label": label, "box": [9, 9, 90, 90]} for label in ("couch", "zebra")]
    write_lines(tmp_path / "boxes.jsonl", {"file_name": "photo.jpg", "objects": objects})
    write_shapes(tmp_path / "mine", {"train": 6, "test": 2})
    shutil.copy("mine/test.jsonl", "predictions.jsonl")
    label_layouts.write_table(tmp_path / "labels")
    (tmp_path / "hierarchy.csv").write_text("kind,name\npet,dog\npet,cat\ntool,saw\n")


@pytest.mark.parametrize(
    "page",
    [
        *("docs/data.md", "docs/evaluation.md"),
        *(
            pytest.param(page, marks=pytest.mark.hub)
            for page in (
                "README.md",
                "docs/onnx.md",
                "docs/prediction.md",
                "docs/training.md",
                "docs/label_graphs.md",
            )
        ),
    ],
)
def test_a_pages_commands_and_programs_run(page, folder, capsys):
    """Training is cut short. tests/test_distributed.py runs the forms with several processes."""
    ran = 0
    for language, block in blocks(page, "sh|python"):
        if language == "python":
            exec(block, {})
            continue
        for words in commands(block):
            if words[0] == "gpsnet":
                assert main(words[1:]) == 0, capsys.readouterr().err
            elif words[:2] == ["python", "train_net.py"] and "--num-gpus" not in words:
                data = [] if "DATASETS.TRAIN" in words else SMALL_DATA
                runs.run(training_arguments([*words, *SHORT, *data]))
            else:
                continue
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_links_and_config_keys_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text()
    inline = re.findall(r"`((?:python|gpsnet) [^`]* [^`]*)`", text)
    for words in (
        w for block in [b for _, b in blocks(page, "sh")] + inline for w in commands(block)
    ):
        if "train_net.py" in words:
            arguments = training_arguments(words)
            load_config(arguments.config_file, arguments.opts)
        elif words[:2] == ["python", "-m"]:
            assert importlib.import_module(words[2]).main
        elif words[0] == "torchrun":
            build_parser().parse_args(words[words.index("gpsnet_d2") + 1 :])
        elif words[0] == "python":
            assert (ROOT / words[1]).is_file()
        elif page.name != "CHANGELOG.md":  # it names options, not whole commands
            assert words[0] == "gpsnet"
            build_parser().parse_args(words[1:])
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings
        ]
    cfg = load_config(None)
    for key in re.findall(r"\b(?:MODEL|TEST|SOLVER|INPUT|DATASETS|DATALOADER)(?:\.[A-Z_]+)+", text):
        node = cfg
        for part in key.split("."):
            assert part in node, key
            node = node[part]


def flattened(node, prefix=""):
    for key, value in node.items():
        if isinstance(value, CfgNode):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_every_config_key_is_explained_with_its_default():
    cfg = get_cfg()
    add_gpsnet_config(cfg)
    stock = dict(flattened(get_cfg()))
    rows = re.findall(
        r"^\| `(\S+)` \| `(.*?)` \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE
    )
    documented = {key: ast.literal_eval(default) for key, default in rows}
    assert documented == {key: value for key, value in flattened(cfg) if key not in stock}


def test_the_example_of_a_context_module_trains():
    exec(blocks("docs/method.md", "python")[0][1], {})
    cfg = shapes_config(settings={f"{HEAD}.CONTEXT.NAME": "MeanContext"})
    model = ready_model(cfg)
    training_step(model, cfg)
    assert model.roi_heads.relation_head.context[0].mix.weight.grad.any()
