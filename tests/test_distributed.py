"""Two real CPU processes, over the loopback interface."""

import socket
import subprocess
import sys

import pytest
import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import SceneGraphMapper, SceneGraphTrainer, register_scene_graph_dataset
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.locks import LOCK_NAME
from gpsnet_d2.training.launch import leave_process_group
from tests import label_layouts
from tests.helpers import (
    HEAD,
    ROOT,
    last_metrics,
    read_lines,
    run_script,
    shapes_config,
    start_script,
    write_lines,
)


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def lines_with_full_paths(path):
    return [line | {"file_name": str(path.parent / line["file_name"])} for line in read_lines(path)]


def prior_counts(checkpoint):
    return read_checkpoint(checkpoint)["model"]["roi_heads.relation_head.prior.counts"]


def train_as_rank(rank, shapes, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    register_scene_graph_dataset("small_train", shapes)
    record = DatasetCatalog.get("small_train")[0]
    lacking = [{"annotations": [], "relations": []}, {"relations": []}, {}] if rank else [{}] * 3

    class Trainer(SceneGraphTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return [[SceneGraphMapper(cfg)(record | change)] for change in lacking]

    settings = {"MODEL.DEVICE": "cpu", "SOLVER.MAX_ITER": 3, f"{HEAD}.PREDICATE.PRIOR": "layout"}
    trainer = Trainer(shapes_config(folder, settings))
    trainer.train()
    model = trainer.model.module
    torch.save(dict(model.named_parameters()) | model.roi_heads.state_dict(), folder / f"{rank}.pt")
    del trainer
    leave_process_group()


def test_ranks_agree_when_one_has_no_objects_or_no_relations(shapes, barely_trained, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (shapes, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["relation_head.object_head.weight"].any()
    assert torch.equal(first["relation_head.prior.counts"], prior_counts(barely_trained))


@pytest.fixture(scope="module")
def job(shapes, trained, tmp_path_factory):
    """Arguments that train a little more, then test on 7 images and on a single one."""
    folder = tmp_path_factory.mktemp("distributed")
    lines = lines_with_full_paths(shapes / "test.jsonl")
    tests = [str(write_lines(folder / f"{count}.jsonl", *lines[:count])) for count in (7, 1)]
    settings = ["DATASETS.TRAIN", [str(shapes)], "DATASETS.TEST", tests, "MODEL.DEVICE", "cpu"]
    settings += ["MODEL.WEIGHTS", trained, "SOLVER.MAX_ITER", 3, "TEST.TAIL_SWEEP", [0.5]]
    return [*settings, "TEST.MEASURES", ["vg", "vrd", "openimages"]]


CONFIG = ("--config-file", "configs/shapes.yaml")


def assert_as_in_one_process(job, folder, trained):
    assert sorted(path.name.split(".tfevents")[0] for path in folder.iterdir()) == [
        *(LOCK_NAME, "config.yaml", "events.out", "inference", "last_checkpoint"),
        *("log.txt", "metrics.json", "model_final.pth"),
    ]
    # The run starts from a checkpoint that has counted more images, and keeps its counts.
    assert torch.equal(prior_counts(folder / "model_final.pth"), prior_counts(trained))
    # Resuming a finished run only evaluates it.
    together = last_metrics(folder)
    (folder / "metrics.json").unlink()
    process = run_script("train_net.py", *CONFIG, "--resume", *job, "OUTPUT_DIR", folder)
    assert process.returncode == 0, process.stderr
    alone = {key: value for key, value in last_metrics(folder).items() if "/" in key}
    assert len(alone) > 200
    assert max(value for key, value in alone.items() if key.endswith("sgdet/vg/R@100")) > 50
    assert {key: together[key] for key in alone} == pytest.approx(alone, nan_ok=True, abs=1e-9)


def test_two_processes_on_one_machine(job, trained, tmp_path):
    options = ("--num-gpus", 2, "--dist-url", "auto")
    process = run_script("train_net.py", *CONFIG, *options, *job, "OUTPUT_DIR", tmp_path)
    assert process.returncode == 0, process.stderr
    assert "find_unused_parameters" not in process.stderr
    assert "Processes: 2" in process.stdout
    assert_as_in_one_process(job, tmp_path, trained)


def test_two_machines(job, trained, tmp_path):
    options = ("--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}")
    machines = [
        start_script(
            "train_net.py",
            *CONFIG,
            *options,
            "--machine-rank",
            rank,
            *job,
            "OUTPUT_DIR",
            tmp_path / str(rank),
        )
        for rank in range(2)
    ]
    for machine in machines:
        errors = machine.communicate(timeout=300)[1]
        assert machine.returncode == 0, errors
    assert not (tmp_path / "1").exists()
    assert_as_in_one_process(job, tmp_path / "0", trained)


def test_torchrun(job, trained, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "train_net.py"]
    command += [*CONFIG, *job, "OUTPUT_DIR", tmp_path]
    process = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert_as_in_one_process(job, tmp_path, trained)


def test_an_error_ends_every_process_with_its_message(job, tmp_path):
    options = ("--num-gpus", 2, "--dist-url", "auto")
    settings = ("OUTPUT_DIR", tmp_path, "SOLVER.IMS_PER_BATCH", 3)
    process = run_script("train_net.py", *CONFIG, *options, *job, *settings)
    assert process.returncode == 1
    assert "error: 2 processes cannot share SOLVER.IMS_PER_BATCH 3" in process.stderr
    assert "Traceback" not in process.stderr


def test_an_image_that_one_loading_process_cannot_read(shapes, tmp_path):
    lines = lines_with_full_paths(shapes / "train.jsonl")[:8]
    whole = (shapes / lines[0]["file_name"]).read_bytes()
    cut = tmp_path / "cut.jpg"
    cut.write_bytes(whole[: len(whole) * 2 // 3])
    train = write_lines(tmp_path / "train.jsonl", lines[0] | {"file_name": cut.name}, *lines[1:])
    settings = ("DATASETS.TRAIN", train, "DATASETS.TEST", [], "MODEL.DEVICE", "cpu")
    settings += ("SOLVER.MAX_ITER", 9, "DATALOADER.NUM_WORKERS", 1, "OUTPUT_DIR", tmp_path)
    process = run_script("train_net.py", *CONFIG, "--num-gpus", 2, "--dist-url", "auto", *settings)
    assert process.returncode == 1
    assert f"error: the image {cut} is unreadable" in process.stderr
    assert "read_image" not in process.stderr


def test_a_label_graph_in_two_processes(tmp_path):
    table = [str(label_layouts.write_table(tmp_path / "mine"))]
    settings = ["MODEL.TIMM.WEIGHTS", "", "INPUT.MIN_SIZE_TEST", 32, "SOLVER.MAX_ITER", 2]
    settings += ["DATASETS.TRAIN", table, "DATASETS.TEST", table, "OUTPUT_DIR", tmp_path]
    results = []
    for options in (("--num-gpus", 2, "--dist-url", "auto"), ("--resume",)):
        config = ("--config-file", "configs/label_graph/cifar100.yaml")
        process = run_script("train_net.py", *config, *options, *settings, "MODEL.DEVICE", "cpu")
        assert process.returncode == 0, process.stderr
        results.append({key: x for key, x in last_metrics(tmp_path).items() if "/" in key})
        (tmp_path / "metrics.json").unlink()
    assert results[0] == results[1] != {}
