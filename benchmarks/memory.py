"""Resident memory through a long training run, and through predicting 10,000 images."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.models import random_image
from benchmarks.timing import memory_mb, print_table

SHARES = (0.1, 0.25, 0.5, 0.75, 0.95)


def watch(command: list, progress: Callable[[], float]) -> dict[str, str]:
    """The process's memory when `progress` passes each of SHARES, and its peak to the end."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    cells, peak, start = {}, 0.0, time.perf_counter()
    while process.poll() is None:
        peak = max(peak, memory_mb("VmHWM", process.pid))
        if len(cells) < len(SHARES) and progress() >= SHARES[len(cells)]:
            cells[f"{SHARES[len(cells)]:.0%}"] = f"{memory_mb('VmRSS', process.pid):.0f} MB"
        time.sleep(0.5)
    assert process.returncode == 0
    return cells | {"peak": f"{peak:.0f} MB", "time": f"{time.perf_counter() - start:.0f} s"}


def lines_of(path: Path) -> int:
    return path.read_bytes().count(b"\n") if path.exists() else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--images", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        training = [sys.executable, "train_net.py", "--config-file", "configs/shapes.yaml"]
        training += ["OUTPUT_DIR", folder, "SOLVER.MAX_ITER", args.steps, "SOLVER.IMS_PER_BATCH", 1]
        training += ["TEST.EVAL_PERIOD", args.steps // 10, "INPUT.MIN_SIZE_TRAIN", [96, 112, 128]]
        # The writer logs every 20 steps.
        cells = watch(training, lambda: 20 * lines_of(folder / "metrics.json") / args.steps)
        rows = [{"work": f"{args.steps} steps, 10 evaluations"} | cells]

        (folder / "in").mkdir()
        for number, size in enumerate(np.random.randint(200, 500, (args.images, 2))):
            Image.fromarray(random_image(*size)).save(folder / f"in/{number}.jpg")
        predicting = ["gpsnet", "predict", folder / "in", "--output", folder / "out"]
        predicting += ["--weights", folder / "model_final.pth"]
        pictures = folder / "out/pictures"
        cells = watch(predicting, lambda: len(list(pictures.glob("*"))) / args.images)
        rows.append({"work": f"{args.images} images, with pictures"} | cells)
    print_table("Resident memory, by the share of the work that is done", rows)


if __name__ == "__main__":
    main()
