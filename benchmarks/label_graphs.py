"""Every kind of label-graph inference on CIFAR-100 and AwA, each tuned in the same way.

Settings are chosen on folds of the training part. Then each model trains on all of it, with
each seed, and is tested. Needs $DETECTRON2_DATASETS/label_graphs.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetCatalog
from detectron2.modeling import build_model
from detectron2.utils.env import seed_all_rng

from benchmarks.timing import mean_and_deviation, print_table
from gpsnet_d2 import LabelGraphTrainer, configure_for_data, model_zoo
from gpsnet_d2.config import apply_overrides
from gpsnet_d2.label_graph.classification.evaluator import layer_metrics
from gpsnet_d2.label_graph.classification.trainer import with_features
from gpsnet_d2.label_graph.datasets.labelled_images import LabelledImages
from gpsnet_d2.label_graph.datasets.sources import LabelCatalogEntry, to_dicts

KEY = "MODEL.LABEL_GRAPH"
MODELS = {
    "logistic": {f"{KEY}.INFERENCE": "logistic"},
    "top-down": {f"{KEY}.INFERENCE": "top_down"},
    "BINN": {f"{KEY}.INFERENCE": "binn"},
    "SINN as published": {f"{KEY}.RESIDUAL": False},
    "residual SINN": {},
}
# One key at a time takes its best value, starting from the config's.
CHOICES = {
    "SOLVER.BASE_LR": lambda cfg: [cfg.SOLVER.BASE_LR * factor for factor in (1 / 3, 3)],
    "SOLVER.WEIGHT_DECAY": lambda cfg: [cfg.SOLVER.WEIGHT_DECAY * factor for factor in (1 / 3, 3)],
    f"{KEY}.DROPOUT": lambda cfg: sorted({0.0, 0.3, 0.5} - {cfg.MODEL.LABEL_GRAPH.DROPOUT}),
    "SOLVER.MAX_ITER": lambda cfg: [cfg.SOLVER.MAX_ITER // 2, cfg.SOLVER.MAX_ITER * 2],
    f"{KEY}.DIRECT_LOSS": lambda cfg: [0.0],
}
# AwA's fifths are too small for one of them to tell settings apart.
FOLDS = {"cifar100": 1, "awa": 5}
# 20 epochs of each whole sample. Its folds train for as many steps.
STEPS = {"cifar100": 780, "awa": 280}
_numbers = count()


class QuietTrainer(LabelGraphTrainer):
    def build_writers(self) -> list[Any]:
        return []


def features_of(name: str) -> list[LabelledImages]:
    cfg = model_zoo.get_config(f"label_graph/{name}")
    configure_for_data(cfg)
    parts = [DatasetCatalog[f"{name}_{split}"].load() for split in ("train", "test")]
    return [with_features(cfg, build_model(cfg), part) for part in parts]


def predict(
    name: str, settings: dict[str, Any], train: LabelledImages, test: LabelledImages, seed: int
) -> np.ndarray:
    """Train, and return (2, N, L) logits: with nothing given, and with the first layer given."""
    cfg = model_zoo.get_config(f"label_graph/{name}")
    apply_overrides(cfg, [word for pair in settings.items() for word in pair])
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (f"part {next(_numbers)}",), ()
    DatasetCatalog.register(cfg.DATASETS.TRAIN[0], LabelCatalogEntry(lambda: train))
    configure_for_data(cfg)
    seed_all_rng(seed)
    with tempfile.TemporaryDirectory() as cfg.OUTPUT_DIR:
        trainer = QuietTrainer(cfg)
        trainer.train()
    DatasetCatalog.remove(cfg.DATASETS.TRAIN[0])

    inputs, size = to_dicts(test), test.graph.sizes[0]
    is_first = np.arange(test.labels.shape[1]) < size
    informed = [item | {"given": np.where(is_first, item["labels"], -1)} for item in inputs]
    with torch.no_grad():
        outputs = trainer.model.eval()(inputs + informed)
    free, given = torch.stack([output["label_logits"] for output in outputs]).cpu().chunk(2)
    if cfg.MODEL.LABEL_GRAPH.INFERENCE == "logistic":  # all that it can do is mask
        given[:, size:][test.labels[:, :size] @ (test.graph.between[0] > 0) == 0] = -np.inf
    return np.stack([free, given])


def measure(logits: np.ndarray, test: LabelledImages) -> dict[str, float]:
    """Return each layer's mAP, and the second layer's when the first is given."""
    (first, second), size = test.graph.layers, test.graph.sizes[0]
    columns = {first: (0, slice(size)), second: (0, slice(size, None))}
    columns[f"{second}, {first} given"] = 1, slice(size, None)
    return {
        column: layer_metrics(logits[given][:, span], test.labels[:, span])["mAP"]
        for column, (given, span) in columns.items()
    }


def cross_validate(name: str, settings: dict[str, Any], train: LabelledImages) -> list[float]:
    """The folds are ranked together: with a few images of a class, AP is noisy and too high."""
    folds = [np.arange(len(train)) % 5 == fold for fold in range(FOLDS[name])]
    logits = np.hstack([predict(name, settings, train[~rows], train[rows], 0) for rows in folds])
    return list(measure(logits, train[np.hstack([rows.nonzero()[0] for rows in folds])]).values())


def tune(name: str, model: str, train: LabelledImages) -> tuple[dict[str, Any], float]:
    def validate(settings: dict[str, Any]) -> float:
        # The geometric mean, so that a layer whose mAP is high does not count for more.
        return float(np.prod(cross_validate(name, settings, train)[:2]) ** 0.5)

    cfg = model_zoo.get_config(f"label_graph/{name}")
    cfg.SOLVER.MAX_ITER = STEPS[name]
    best = MODELS[model] | {"SOLVER.MAX_ITER": STEPS[name]}
    best_result = validate(best)
    for key, values in CHOICES.items():
        for trial in [best | {key: value} for value in values(cfg)]:
            result = validate(trial)
            if result > best_result:
                best, best_result = trial, result
    return best, best_result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=list(FOLDS))
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.datasets:
        (train, test), rows = features_of(name), []
        for model in args.models:
            settings, validated = tune(name, model, train)
            results = defaultdict(list)
            for seed in range(args.seeds):
                logits = predict(name, settings, train, test, seed)
                for column, value in measure(logits, test).items():
                    results[column].append(value)
            cells = {column: mean_and_deviation(runs) for column, runs in results.items()}
            changed = [f"{k.split('.')[-1]} {v:.4g}" for k, v in settings.items() if k in CHOICES]
            rows.append(
                {"model": model, "validation": f"{validated:.1f}"}
                | cells
                | {"chosen settings": ", ".join(changed)}
            )
        print_table(f"mAP per class on {name}, {args.seeds} seeds", rows)


if __name__ == "__main__":
    main()
