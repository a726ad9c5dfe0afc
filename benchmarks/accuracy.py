"""Tables of accuracy on VRD, as the mean and standard deviation over seeds.

`families` trains the R50-FPN configs alike, at a size that a CPU can afford, and evaluates each in
both precisions. `concepts` trains the relation stage of cpu_DINOv2_B with and without inference
over the hierarchies; give it that run's detector with
`--opts MODEL.WEIGHTS output/vrd/cpu_DINOv2_B/detector/model_final.pth`.

Finished runs in the output folder are not repeated.
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from detectron2.utils.env import seed_all_rng

from benchmarks.timing import mean_and_deviation, print_table
from gpsnet_d2 import configure_for_data, model_zoo
from gpsnet_d2.jobs.runs import evaluate, train

HEAD = "MODEL.RELATION_HEAD"
GIVEN_BOXES = {
    f"{HEAD}.TRAIN_PROTOCOLS": ("predcls", "sgcls"),
    "TEST.PROTOCOLS": ("predcls", "sgcls"),
}
COLUMNS = {
    "PredCls R@50": ("predcls/vg", "R@50"),
    "PredCls mR@50": ("predcls/vg", "mR_present@50"),
    "SGCls R@50": ("sgcls/vg", "R@50"),
}
SMALL_FAMILY_RUN = {
    "MODEL.FREEZE": "nothing",
    "MODEL.BACKBONE.FREEZE_AT": 5,
    "INPUT.MIN_SIZE_TRAIN": (256,),
    "INPUT.MIN_SIZE_TEST": 256,
    "SOLVER.OPTIMIZER": "AdamW",
    "SOLVER.BASE_LR": 0.0003,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.WARMUP_ITERS": 50,
    "SOLVER.MAX_ITER": 433,  # 4 epochs in batches of 6
}
HIERARCHIES = {
    f"MODEL.LABEL_GRAPH.{key}": f"vrd_{key.lower()}" for key in ("OBJECTS", "PREDICATES")
}

Job = tuple[str, str, dict[str, Any]]


def jobs_of(table: str) -> list[Job]:
    if table == "concepts":
        return [
            (name, "vrd/cpu_DINOv2_B", HIERARCHIES | {"MODEL.LABEL_GRAPH.INFERENCE": inference})
            for name, inference in (("no inference", "logistic"), ("SINN", "sinn"))
        ]
    return [(name, f"vrd/{name}_R_50_FPN", SMALL_FAMILY_RUN) for name in ("paper", "fast")]


def run(args: argparse.Namespace, job: Job, seed: int) -> dict[str, Any]:
    """Return the results of one run, by the name of their row."""
    name, config, settings = job
    folder = args.output / args.table / f"{name} {seed}".replace(" ", "_")
    saved = folder / "results.json"
    if saved.exists():
        return json.loads(saved.read_text())
    cfg = model_zoo.get_config(config)
    places = {"OUTPUT_DIR": str(folder), "MODEL.FEATURE_CACHE.DIR": str(args.cache)}
    machine = {"MODEL.DEVICE": args.device or cfg.MODEL.DEVICE, "DATALOADER.NUM_WORKERS": 0}
    for key, value in (GIVEN_BOXES | settings | places | machine).items():
        cfg.merge_from_list([key, value])
    cfg.merge_from_list(args.opts)
    configure_for_data(cfg)
    seed_all_rng(seed)
    results = {name: train(cfg)}
    weights = folder / "model_final.pth"
    if args.table == "families":
        cfg.merge_from_list(["MODEL.WEIGHTS", str(weights), "MODEL.PRECISION", "fp32"])
        results[f"{name}, tested in fp32"] = evaluate(cfg)
    if args.table == "concepts":
        for layer in ("kind", "domain"):
            cfg.merge_from_list(["MODEL.WEIGHTS", str(weights), "TEST.GIVEN_LAYERS", [layer]])
            results[f"{name}, {layer} given"] = evaluate(cfg)
    weights.unlink()
    saved.write_text(json.dumps(results))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("families", "concepts"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, of one thread each")
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"))
    parser.add_argument("--cache", type=Path, default=Path("output/feature_cache"))
    parser.add_argument("--opts", nargs=argparse.REMAINDER, default=[], help="config overrides")
    args = parser.parse_args()

    os.environ["OMP_NUM_THREADS"] = "1"
    runs: dict[str, list[Any]] = {}
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        futures = [
            pool.submit(run, args, job, seed)
            for job in jobs_of(args.table)
            for seed in range(args.seeds)
        ]
        for future in futures:
            for name, metrics in future.result().items():
                runs.setdefault(name, []).append(metrics)
    rows = []
    for name, seeds in runs.items():
        rows.append({"model": name})
        for title, (task, key) in COLUMNS.items():
            values = [metrics[task][key] for metrics in seeds]
            rows[-1][title] = mean_and_deviation(values, digits=2)
    print_table(f"{args.table}, {args.seeds} seeds", rows)


if __name__ == "__main__":
    main()
