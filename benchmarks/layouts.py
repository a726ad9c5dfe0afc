"""The main table of docs/results.md: every relation model on Visual Genome's labels and boxes.

    python -m benchmarks.layouts GRAPHS [--import my_model.py --models TransE]

GRAPHS is any data set that `gpsnet check` reads. It is cut into training, validation and test
parts. Each model takes the learning rate that validates best, and is then tested with every seed.
Finished runs on the same data are not repeated, except those of your own models.
"""

import argparse
import hashlib
import json
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_lr_scheduler
from torch import Tensor, nn

from benchmarks.layout_data import LayoutData, evaluate
from benchmarks.timing import mean_and_deviation, print_table
from gpsnet_d2 import model_zoo
from gpsnet_d2.d2.catalog import set_vocabulary
from gpsnet_d2.datasets.statistics import NUM_FOLDS
from gpsnet_d2.relations.gpsnet.parts import PREDICATE_HEAD_REGISTRY
from gpsnet_d2.relations.model import RelationInputs, RelationModel, build_relation_model
from gpsnet_d2.relations.pairs import UnionFeatures
from gpsnet_d2.relations.records import AppearanceShape
from gpsnet_d2.training.optimizer import build_optimizer
from gpsnet_d2.user_modules import add_import_option, import_user_modules

Metrics = dict[str, float]

EPOCHS = 4
BATCH_SIZE = 128
# Of every layer: half the configs' width, so that all runs together take minutes on one core.
WIDTH = 64
LEARNING_RATES = (0.003, 0.01, 0.03)
COLUMNS = (
    "PredCls R@5",
    "PredCls R@20",
    "PredCls mR@20",
    "SGCls R@20",
    "SGCls mR@20",
    "SGCls labels",
)
# The learning rate with the highest sum of these, on the validation part, is chosen.
TUNED_ON = ("PredCls R@20", "PredCls mR@20", "SGCls R@20", "SGCls mR@20")


@PREDICATE_HEAD_REGISTRY.register()
class PairMLP(nn.Module):
    """Stands in for all of ARM: two hidden layers on [z_i; z_j; u_ij], and the prior ungated."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        head = cfg.MODEL.RELATION_HEAD
        width = head.PREDICATE.FUSION_DIM
        self.subject = nn.Linear(head.NODE_DIM, width)
        self.object = nn.Linear(head.NODE_DIM, width)
        self.union = nn.Linear(head.UNION.DIM, width)
        self.classifier = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, head.NUM_PREDICATES + 1)
        )

    def forward(self, nodes: Tensor, pairs: Tensor, unions: UnionFeatures, prior: Tensor) -> Tensor:
        ends = self.subject(nodes)[pairs[:, 0]] + self.object(nodes)[pairs[:, 1]]
        return self.classifier(ends + unions.project(self.union).dense()) + prior


@dataclass(frozen=True)
class Row:
    """A config under configs/layouts/, and overrides under MODEL.RELATION_HEAD."""

    config: str
    overrides: dict[str, Any] = field(default_factory=dict)
    is_user_model: bool = False


def ablation(overrides: dict[str, Any]) -> Row:
    """Change the paper's model, whose prior is the softened one."""
    return Row("gpsnet", {"PREDICATE.PRIOR": "softened"} | overrides)


# The first row of each config is tuned, and the others take its learning rate.
ROWS = {
    "GPS-Net": ablation({}),
    "no context": ablation({"CONTEXT.NAME": ""}),
    "GCMP": ablation({"CONTEXT.NAME": "GCMP"}),
    "S-GCMP": ablation({"CONTEXT.NAME": "SGCMP"}),
    "no stacking": ablation({"CONTEXT.STACKING": False}),
    "cross-entropy": ablation({"OBJECT_LOSS.NAME": "cross_entropy"}),
    "focal loss": ablation({"OBJECT_LOSS.NAME": "focal"}),
    "mu 3": ablation({"OBJECT_LOSS.MU": 3.0}),
    "mu 5": ablation({"OBJECT_LOSS.MU": 5.0}),
    "no prior": ablation({"PREDICATE.PRIOR": "none"}),
    "no softening": ablation({"PREDICATE.PRIOR": "log"}),
    "no gate": ablation({"PREDICATE.GATE": False}),
    "MLP for ARM": ablation({"PREDICATE.NAME": "PairMLP"}),
    "Motifs": Row("motifs"),
    "CausalMotifs": Row("motifs", {"NAME": "CausalMotifs"}),
    "Transformer": Row("transformer"),
    "PE-Net": Row("penet"),
}
WITH_TDE = ("GPS-Net", "Motifs", "CausalMotifs", "Transformer", "PE-Net")
FREQUENCY = Row(
    "gpsnet", {"CONTEXT.NAME": "", "PREDICATE.NAME": "Frequency", "PREDICATE.PRIOR": "log"}
)


def build(row: Row, data: LayoutData) -> tuple[CfgNode, RelationModel]:
    """Return a row's config and its untrained model, whose prior has counted the training part."""
    cfg = model_zoo.get_config(f"layouts/{row.config}")
    for key, value in row.overrides.items():
        cfg.merge_from_list([f"MODEL.RELATION_HEAD.{key}", value])
    head = cfg.MODEL.RELATION_HEAD
    head.NODE_DIM = head.UNION.DIM = head.UNION.GEOMETRY_DIM = head.PREDICATE.FUSION_DIM = WIDTH
    set_vocabulary(cfg, data.vocabulary)
    model = build_relation_model(cfg, RelationInputs(AppearanceShape()))
    model.prior.fill(data.pair_counts, NUM_FOLDS)
    return cfg, model


def train(cfg: CfgNode, model: RelationModel, data: LayoutData, learning_rate: float) -> None:
    epochs = data.training_batches(EPOCHS, BATCH_SIZE)
    cfg.SOLVER.BASE_LR = learning_rate
    cfg.SOLVER.MAX_ITER = sum(len(batches) for batches in epochs)
    optimizer = build_optimizer(cfg, model)
    scheduler = build_lr_scheduler(cfg, optimizer)
    for batches in epochs:
        for number in torch.randperm(len(batches)).tolist():
            losses = model(*batches[number])
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()
            scheduler.step()


def run(name: str, learning_rate: float, seed: int, data: LayoutData, output: Path) -> dict:
    """Train a row's model once. Return its metrics by part, and then by the name of their row."""
    saved = output / f"{name} {learning_rate} {seed}.json".replace(" ", "_")
    if saved.exists():
        return json.loads(saved.read_text())
    start = time.process_time()
    torch.manual_seed(seed)
    cfg, model = build(ROWS[name], data)
    train(cfg, model, data, learning_rate)

    results: dict[str, Any] = {"test": {name: evaluate(model, data.test)}}
    if name == tuned_row(name) and seed == 0:
        results["validation"] = evaluate(model, data.validation)
    if name in WITH_TDE:
        model.uses_tde = True
        results["test"][f"{name}, TDE"] = evaluate(model, data.test)
    results["seconds"] = time.process_time() - start
    saved.write_text(json.dumps(results))
    print(f"{name}, rate {learning_rate}, seed {seed}: {results['seconds']:.0f} s", flush=True)
    return results


def tuned_row(name: str) -> str:
    if ROWS[name].is_user_model:
        return name
    return next(other for other, row in ROWS.items() if row.config == ROWS[name].config)


def best_learning_rate(name: str, data: LayoutData, output: Path) -> float:
    def validate(learning_rate: float) -> float:
        metrics = run(tuned_row(name), learning_rate, 0, data, output)["validation"]
        return sum(metrics[column] for column in TUNED_ON)

    return max(LEARNING_RATES, key=validate)


def summarise(runs: Sequence[Metrics]) -> dict[str, str]:
    """Return each column's mean, and its standard deviation if there are several runs."""
    return {name: mean_and_deviation([metrics[name] for metrics in runs]) for name in COLUMNS}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("graphs", type=Path)
    parser.add_argument("--rows", nargs="*", choices=list(ROWS), default=list(ROWS))
    add_import_option(parser)
    parser.add_argument("--models", nargs="+", default=[], help="your own registered models")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("output/layouts/table"))
    args = parser.parse_args()
    import_user_modules(args.imports)
    user_rows = {
        f"{x} (yours)": Row("gpsnet", {"NAME": x}, is_user_model=True) for x in args.models
    }
    ROWS.update(user_rows)
    data = LayoutData(args.graphs)
    # Runs on other data go to another folder, so that they are never taken for these.
    output = args.output / hashlib.sha256(data.pair_counts.numpy().tobytes()).hexdigest()[:8]
    output.mkdir(parents=True, exist_ok=True)

    runs = {"Frequency": [evaluate(build(FREQUENCY, data)[1], data.test)]}
    rates = {}
    # A user's model may have changed since its last runs, so they are not kept.
    with tempfile.TemporaryDirectory() as temporary:
        for name in [*user_rows, *args.rows]:
            folder = Path(temporary) if name in user_rows else output
            rates[name] = best_learning_rate(name, data, folder)
            for seed in range(args.seeds):
                results = run(name, rates[name], seed, data, folder)
                for title, metrics in results["test"].items():
                    runs.setdefault(title, []).append(metrics)
    rows = [
        {"Model": title, "Rate": rates.get(title, ""), **summarise(metrics)}
        for title, metrics in runs.items()
    ]
    print_table(f"{len(data.test.graphs)} test graphs, {args.seeds} seeds", rows)


if __name__ == "__main__":
    main()
