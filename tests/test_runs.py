"""A run of train_net.py does what its command says, or refuses."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
import yaml
from detectron2.engine import default_argument_parser

from gpsnet_d2 import GPSNetError, SceneGraphTrainer, model_zoo
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.config import devices, load_config
from gpsnet_d2.jobs import runs
from gpsnet_d2.jobs.job import Job
from gpsnet_d2.jobs.unused_settings import check_unused, unused_in_any_job
from gpsnet_d2.locks import output_lock
from gpsnet_d2.user_modules import import_user_modules
from tests.helpers import ROOT, SMALL_RUN, as_words

SHAPES = ROOT / "configs/shapes.yaml"
TESTED = {"DATASETS.TEST": ("small_test",)}


@pytest.fixture(autouse=True)
def no_environment_report(monkeypatch):
    monkeypatch.setattr(runs, "collect_env_info", str)  # which takes a second


def run(folder, *options, settings=None, config=SHAPES):
    settings = SMALL_RUN | {"OUTPUT_DIR": str(folder)} | (settings or {})
    words = ["--config-file", config, *options]
    words += as_words(settings)
    return runs.run(default_argument_parser().parse_args([str(word) for word in words]))


def write_config(path, text):
    path.write_text(f"_BASE_: {SHAPES}\n{text}")
    return path


def saved_config(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.fixture(scope="module")
def finished_run(barely_trained, tmp_path_factory):
    """The folder of a run whose config file names the weights that it started from."""
    folder = tmp_path_factory.mktemp("finished")
    config = write_config(folder / "mine.yaml", f"MODEL:\n  WEIGHTS: {barely_trained}")
    run(folder, config=config)
    return folder


@pytest.fixture
def folder(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_eval_only_scores_the_runs_result_and_keeps_its_config(folder, barely_trained, monkeypatch):
    monkeypatch.setattr(Job, "evaluate", lambda _, cfg: cfg.MODEL.WEIGHTS)
    before = (folder / "config.yaml").read_bytes()

    def evaluated(named, settings=None, output=folder):
        config = write_config(folder / "test.yaml", f"MODEL:\n  WEIGHTS: {named}")
        return run(output, "--eval-only", settings=TESTED | (settings or {}), config=config)

    assert evaluated(barely_trained) == str(folder / "model_final.pth")
    assert evaluated(barely_trained, {"MODEL.WEIGHTS": barely_trained}) == str(barely_trained)
    assert evaluated(barely_trained, output=folder / "no run") == str(barely_trained)
    best = shutil.copy(barely_trained, folder / "model_best.pth")
    assert evaluated(best) == str(best)
    with pytest.raises(GPSNetError, match="could mean the config's"):
        evaluated(shutil.copy(barely_trained, folder.parent / "other.pth"))
    with pytest.raises(GPSNetError, match="needs DATASETS.TEST"):
        run(folder, "--eval-only")
    assert (folder / "config.yaml").read_bytes() == before


@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
def test_resume_follows_new_solver_settings(optimizer, tmp_path, monkeypatch):
    run(tmp_path, settings={"SOLVER.OPTIMIZER": optimizer})
    seen, usual_step = [], SceneGraphTrainer.run_step

    def run_step(trainer):
        groups = trainer.optimizer.param_groups
        seen.append((groups[0]["lr"], max(group["weight_decay"] for group in groups)))
        usual_step(trainer)

    monkeypatch.setattr(SceneGraphTrainer, "run_step", run_step)
    changes = {"SOLVER.BASE_LR": 1e-4, "SOLVER.WEIGHT_DECAY": 0.5, "SOLVER.MAX_ITER": 4}
    run(tmp_path, "--resume", settings=changes | {"SOLVER.OPTIMIZER": optimizer})
    rates = [1e-4 * (1 + math.cos(math.pi * step / 4)) / 2 for step in (2, 3)]
    assert seen == [(pytest.approx(rate), 0.5) for rate in rates]
    assert saved_config(tmp_path)["SOLVER"]["BASE_LR"] == 1e-4
    assert "SOLVER.BASE_LR was 0.002, and is now 0.0001" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SOLVER.OPTIMIZER": "SGD"}, "SOLVER.OPTIMIZER was AdamW"),
        ({"MODEL.BACKBONE.FREEZE_AT": 2}, "FREEZE_AT was 0"),
        ({"SOLVER.MAX_ITER": 1}, "it has had 2 steps"),
        ({"DATASETS.TRAIN": ("small_test",)}, "other data"),
        ({"MODEL.WEIGHTS": "other.pth"}, "would not use MODEL.WEIGHTS"),
    ],
)
def test_resume_refuses_what_it_cannot_follow(folder, settings, message):
    before = saved_config(folder)
    with pytest.raises(GPSNetError, match=message):
        run(folder, "--resume", settings={"SOLVER.MAX_ITER": 4} | settings)
    assert saved_config(folder) == before


def test_resuming_a_finished_run_records_no_new_rate(folder):
    before = saved_config(folder), (folder / "model_final.pth").read_bytes()
    run(folder, "--resume", settings={"SOLVER.MAX_ITER": 2, "SOLVER.BASE_LR": 0.1})
    assert (saved_config(folder), (folder / "model_final.pth").read_bytes()) == before
    assert "no step is left" in (folder / "log.txt").read_text()


def test_resume_takes_moved_data_but_not_changed_data(folder, shapes, barely_trained, tmp_path):
    copies = [shutil.copytree(shapes, tmp_path / name) for name in ("moved", "label", "image")]
    first, *rest = (copies[1] / "train.jsonl").read_text().splitlines()
    line = json.loads(first)
    line["relations"].pop()
    (copies[1] / "train.jsonl").write_text("\n".join([json.dumps(line), *rest]))
    shutil.copy(shapes / "images/test_0000.jpg", copies[2] / line["file_name"])
    for changed in copies[1:]:
        with pytest.raises(GPSNetError, match="other data"):
            run(folder, "--resume", settings={"DATASETS.TRAIN": changed, "SOLVER.MAX_ITER": 3})
    run(folder, "--resume", settings={"DATASETS.TRAIN": copies[0], "SOLVER.MAX_ITER": 3})
    assert read_checkpoint(folder / "model_final.pth")["iteration"] == 2
    assert saved_config(folder)["MODEL"]["WEIGHTS"] == str(barely_trained)


def test_a_folder_takes_one_training_at_a_time(tmp_path):
    with output_lock(tmp_path), pytest.raises(GPSNetError, match="another run is writing"):
        run(tmp_path, "--resume")
    assert not (tmp_path / "log.txt").exists()


def test_a_run_prints_little_and_logs_everything(tmp_path, capsys):
    run(tmp_path)
    assert len(capsys.readouterr().out.splitlines()) < 10
    log = (tmp_path / "log.txt").read_text()
    assert "BASE_LR: 0.002" in log
    assert "Conv2d" in log


@pytest.mark.parametrize(
    "settings",
    [
        {"SOLVER.STEPS": (1,)},
        {"SOLVER.NESTEROV": True},
        {"SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 5},
        {"TEST.AUG.ENABLED": True},
        {"MODEL.FINE_TUNE": True},
        {"MODEL.RESNETS.DEPTH": 101},
        {"MODEL.LABEL_GRAPH.FILE": "vrd_objects"},
        {"MODEL.ROI_HEADS.NUM_CLASSES": 7},
    ],
    ids=str,
)
def test_a_setting_without_effect_is_refused(settings, tmp_path):
    with pytest.raises(GPSNetError, match=f"{next(iter(settings))} .* has no effect"):
        run(tmp_path, settings=settings)


def test_the_shipped_configs_set_nothing_without_effect(caplog):
    for name in model_zoo.list_configs():
        cfg = model_zoo.get_config(name)
        check_unused(cfg, unused_in_any_job(cfg) | runs.job_for(cfg).unused_keys(cfg), ())
        assert not caplog.messages, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER:\n  BASE_LR: 1\nSOLVER:\n  MAX_ITER: 2", "line 3: SOLVER is already on line 1"),
        ("SOLVER:\n  BASE_LR: 1\n  BASE_LR: 2", "line 3: BASE_LR is already on line 2"),
        ("SOLVER:\n  BASELR: 1", r"no config key SOLVER.BASELR; the nearest are \['SOLVER.BASE_LR"),
        ("SOLVER:\n  MAX_ITER: 2.5", "SOLVER.MAX_ITER takes a value like"),
        ("SOLVER:\n  BASE_LR: yes", "SOLVER.BASE_LR takes a value like"),
        ("OUTPUT_DIR:", "OUTPUT_DIR takes a value like"),
        ("_BASE_: child.yaml", "child.yaml: it is its own _BASE_"),
        ("", "a YAML mapping"),
    ],
)
def test_a_bad_config_is_named_even_as_a_base(text, message, tmp_path):
    (tmp_path / "base.yaml").write_text(text)
    (tmp_path / "child.yaml").write_text("_BASE_: base.yaml")
    with pytest.raises(GPSNetError, match=f"base.yaml: .*{message}"):
        load_config(tmp_path / "child.yaml")


def test_a_file_takes_what_the_command_line_takes(tmp_path):
    text = "TEST:\n  TAIL_TAU: 1\nSOLVER:\n  MAX_ITER: 1e3\nDATASETS:\n  TRAIN: a.jsonl\n"
    (tmp_path / "a.yaml").write_text(f"{text}OUTPUT_DIR: 2024", "utf-8-sig", newline="\r\n")
    words = ["TEST.TAIL_TAU", "1", "SOLVER.MAX_ITER", "1e3", "DATASETS.TRAIN", "a.jsonl"]
    for cfg in (
        load_config(tmp_path / "a.yaml"),
        load_config(None, [*words, "OUTPUT_DIR", "2024"]),
    ):
        values = (cfg.TEST.TAIL_TAU, cfg.SOLVER.MAX_ITER, cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR)
        assert repr(values) == repr((1.0, 1000, ("a.jsonl",), "2024"))


def test_a_gpu_that_torch_cannot_use_is_named(tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some card'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for visible, count in (("", 0), ("0", 1)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        devices.warn_about_an_unusable_gpu.cache_clear()
        load_config(None)
        assert caplog.text.count("Running on the CPU") == count


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such module"), ("absent.py", "no such file"), ("json.py", "another module")],
)
def test_a_module_that_cannot_be_imported_is_named(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "json.py").touch()
    with pytest.raises(GPSNetError, match=message):
        import_user_modules([name])


USER_MODULE = """
from detectron2.modeling import BACKBONE_REGISTRY

def add_config(cfg):
    cfg.MODEL.GREETING = ""

@BACKBONE_REGISTRY.register()
def my_backbone(cfg, shape):
    print(cfg.MODEL.GREETING, flush=True)
    return BACKBONE_REGISTRY.get("build_timm_fpn_backbone")(cfg, shape)
"""


def test_two_processes_import_a_users_module_and_stop_quietly_on_ctrl_c(shapes, tmp_path):
    (tmp_path / "mine.py").write_text(USER_MODULE)
    command = [sys.executable, "train_net.py", "--config-file", SHAPES, "--num-gpus", "2"]
    command += ["--dist-url", "auto", "--import", tmp_path / "mine.py", "MODEL.GREETING", "hello"]
    command += ["MODEL.BACKBONE.NAME", "my_backbone", "MODEL.DEVICE", "cpu", "OUTPUT_DIR", tmp_path]
    command += ["DATASETS.TRAIN", shapes, "DATASETS.TEST", "()", "SOLVER.CHECKPOINT_PERIOD", "2"]
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs ignore the signal, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    output = ""
    for line in process.stdout:
        output += line
        if "Saving checkpoint" in line:
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            break
    errors = process.communicate(timeout=60)[1]
    assert errors.strip().startswith("Interrupted."), errors
    assert len(errors.strip().splitlines()) == 1
    assert process.returncode == 130
    assert output.count("hello") == 2
