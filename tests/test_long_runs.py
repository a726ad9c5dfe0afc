"""Training that is left alone: kills, full disks, the best checkpoint, and numbers."""

import math
import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
import torch
from detectron2.engine import default_argument_parser

from gpsnet_d2 import GPSNetError, SceneGraphMapper, SceneGraphTrainer
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.datasets.shapes import VOCABULARY
from gpsnet_d2.jobs import runs
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.relations.gpsnet.arm import AdaptiveReasoning
from gpsnet_d2.relations.pairs import UnionFeatures
from gpsnet_d2.training.checkpointer import last_checkpoint
from tests.helpers import HEAD, ROOT, edited, run_script, shapes_config

STEPS = 10_000


def resume_quietly(arguments):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    torch.set_num_threads(1)
    runs.run(default_argument_parser().parse_args(arguments))


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.is_alive()
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def test_twenty_kills_at_random_moments(shapes, tmp_path):
    arguments = ["--config-file", ROOT / "configs/shapes.yaml", "--resume", "OUTPUT_DIR", tmp_path]
    arguments += ["DATASETS.TRAIN", [str(shapes)], "DATASETS.TEST", [], "MODEL.DEVICE", "cpu"]
    arguments += ["SOLVER.MAX_ITER", STEPS, "SOLVER.WARMUP_ITERS", 0, "SOLVER.CHECKPOINT_PERIOD", 1]
    arguments += [
        "SOLVER.AMP.ENABLED",
        True,
        "SOLVER.IMS_PER_BATCH",
        1,
        "INPUT.MIN_SIZE_TRAIN",
        [48],
    ]
    context = multiprocessing.get_context("forkserver")  # which imports torch only once
    context.set_forkserver_preload(["gpsnet_d2.config", "torch._dynamo", "torch.utils.tensorboard"])
    rng, done, torn = random.Random(0), 0, 0
    for number in range(20):
        before = last_checkpoint(tmp_path)
        process = context.Process(target=resume_quietly, args=(list(map(str, arguments)),))
        process.start()
        try:
            if number % 4 != 3:  # else perhaps while it is still starting
                wait_for(lambda before=before: last_checkpoint(tmp_path) != before, process)
            time.sleep(rng.uniform(0, 0.3))
            if number % 2 == 0:
                wait_for(lambda: any(tmp_path.glob(".model_*.partial")), process)
        finally:
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL
        torn += number % 2 == 0 and any(tmp_path.glob(".model_*.partial"))

        content = read_checkpoint(last_checkpoint(tmp_path))
        assert content["iteration"] + 1 >= done + (number % 4 != 3)
        done, state = content["iteration"] + 1, content["trainer"]
        optimizer, scaler = (state["_trainer"][part] for part in ("optimizer", "grad_scaler"))
        # The scaler halves its scale for each step that it skips.
        skipped = 16 - math.log2(scaler["scale"])
        steps_taken = [moments["step"] for moments in optimizer["state"].values()]
        assert max(steps_taken, default=0) == done - skipped
        assert state["hooks"]["LRScheduler"]["last_epoch"] == done
        rate = 0.002 * (1 + math.cos(math.pi * done / STEPS)) / 2
        assert optimizer["param_groups"][0]["lr"] == pytest.approx(rate, rel=1e-9)
    assert torn >= 3
    assert 0 < skipped < done
    assert all(read_checkpoint(path)["model"] for path in tmp_path.glob("model_*.pth"))


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path):
    train(shapes_config(tmp_path))
    before = (tmp_path / "model_final.pth").read_bytes()
    longer = shapes_config(tmp_path, {"SOLVER.MAX_ITER": 4})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(
            GPSNetError, match="model_final.pth could not be saved: .*File too large"
        ):
            train(longer, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "model_final.pth").read_bytes() == before
    assert not list(tmp_path.glob(".*"))
    train(longer, resume=True)
    assert read_checkpoint(last_checkpoint(tmp_path))["iteration"] == 3


def test_resuming_needs_no_tag_but_the_same_model(tmp_path):
    train(shapes_config(tmp_path))
    (tmp_path / "last_checkpoint").unlink()
    before = (tmp_path / "model_final.pth").read_bytes()
    train(shapes_config(tmp_path), resume=True)
    assert (tmp_path / "model_final.pth").read_bytes() == before
    with pytest.raises(GPSNetError, match="cannot resume from .*final.pth: .* does not fit"):
        train(shapes_config(tmp_path, {f"{HEAD}.NODE_DIM": 32}), resume=True)


def test_resuming_with_reordered_classes_is_refused(tmp_path):
    train(shapes_config(tmp_path))
    path = tmp_path / "model_final.pth"
    edited(path, path, objects=VOCABULARY.objects[::-1])
    with pytest.raises(GPSNetError, match="other classes"):
        train(shapes_config(tmp_path, {"SOLVER.MAX_ITER": 4, "MODEL.FINE_TUNE": True}), resume=True)


def test_the_best_checkpoint_is_kept_across_a_resume(tmp_path, monkeypatch):
    results = iter([1.0, 5.0, math.nan, 2.0, 3.0, 7.0])
    monkeypatch.setattr(SceneGraphTrainer, "test", lambda *_: {"sgdet/vg": {"R@50": next(results)}})
    settings = {"TEST.BEST_MEASURE": "sgdet/vg/R@50", "TEST.EVAL_PERIOD": 1}
    settings["DATASETS.TEST"] = ("small_test",)
    for steps, best, iteration in ((3, 5, 1), (5, 5, 1), (6, 7, 5)):
        train(shapes_config(tmp_path, settings | {"SOLVER.MAX_ITER": steps}), resume=True)
        content = read_checkpoint(tmp_path / "model_best.pth")
        assert (content["best"], content["iteration"]) == ({"sgdet/vg/R@50": best}, iteration)
        assert last_checkpoint(tmp_path).endswith("model_final.pth")


def test_a_misspelt_best_measure_is_an_error(tmp_path):
    settings = {"TEST.BEST_MEASURE": "sgdet/R@50", "DATASETS.TEST": ("small_test",)}
    with pytest.raises(GPSNetError, match=r"the nearest are \['sgdet/vg/R@50'"):
        train(shapes_config(tmp_path, settings))


def test_a_resumed_run_does_not_replay_the_first_batches(tmp_path, monkeypatch):
    seen, usual = [], SceneGraphMapper.__call__
    monkeypatch.setattr(
        SceneGraphMapper, "__call__", lambda self, x: seen.append(x["file_name"]) or usual(self, x)
    )
    orders = []
    for steps in (2, 4, 6):
        torch.manual_seed(0)
        train(shapes_config(tmp_path, {"SOLVER.MAX_ITER": steps}), resume=True)
        orders.append(tuple(seen[:4]))
        seen.clear()
    assert len(set(orders)) == 3


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        ("roi_heads.relation_head.predicate_head.classifier.weight", "loss_predicate is nan"),
        ("proposal_generator.rpn_head.anchor_deltas.weight", "the proposals are not finite"),
        (None, "the gradient of roi_heads.relation_head.from_box.weight is not finite"),
    ],
)
def test_a_number_that_is_not_finite_stops_the_run(tmp_path, weight, cause):
    trainer = SceneGraphTrainer(shapes_config(tmp_path, {"SOLVER.CHECKPOINT_PERIOD": 1}))
    other = trainer.model.roi_heads.relation_head.from_box.weight
    before = other.clone()
    if weight:
        trainer.model.get_parameter(weight).data.fill_(math.nan)
    else:
        other.register_hook(lambda gradient: gradient * math.inf)
    with pytest.raises(
        GPSNetError, match=rf"^{cause} at iteration 0, on \S+train_\d+.jpg, \S+.jpg"
    ):
        trainer.train()
    assert torch.equal(other, before)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [0, 1, 8])
def test_arm_stays_finite_with_a_certain_prior_and_a_saturated_gate(dtype, scale):
    arm, pairs = AdaptiveReasoning(64, 64, 256, 5), torch.randint(6, (30, 2))
    arm.gate.bias.data = torch.tensor([-1e4, 1e4, 0, 1e4, -1e4])
    nodes = (scale * torch.randn(6, 64)).requires_grad_()
    unions = UnionFeatures(
        scale * torch.randn(30, 64), torch.arange(30), torch.randn(30, 4), torch.randn(64, 4)
    )
    prior = torch.tensor([-87.0, -87, -87, 0, -87]).expand(30, -1)
    with torch.autocast("cpu", dtype):
        loss = torch.nn.functional.cross_entropy(arm(nodes, pairs, unions, prior), pairs[:, 0] % 5)
    loss.backward()
    assert loss.isfinite()
    assert nodes.grad.isfinite().all()


def test_a_seed_gives_the_same_run_twice(shapes, tmp_path):
    weights = []
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        process = run_script(
            *("train_net.py", "--config-file", "configs/shapes.yaml", "SEED", seed),
            *("OUTPUT_DIR", tmp_path / folder, "SOLVER.MAX_ITER", 12, "MODEL.DEVICE", "cpu"),
            *("DATASETS.TRAIN", [str(shapes)], "DATASETS.TEST", [], "DATALOADER.NUM_WORKERS", 1),
            *(f"{HEAD}.PREDICATE.PRIOR", "layout", f"{HEAD}.NODE_DIM", 512, f"{HEAD}.DROPOUT", 0.1),
            OMP_NUM_THREADS=2,
        )
        assert process.returncode == 0, process.stderr
        weights.append(read_checkpoint(tmp_path / folder / "model_final.pth")["model"])
    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    assert not all(torch.equal(weights[0][key], value) for key, value in weights[2].items())


def test_the_history_of_scalars_is_bounded(tmp_path):
    trainer = SceneGraphTrainer(shapes_config(tmp_path))
    trainer.train()
    for value in range(3000):
        trainer.storage.put_scalar("total_loss", value)
    assert len(trainer.storage.history("total_loss").values()) == 1000
