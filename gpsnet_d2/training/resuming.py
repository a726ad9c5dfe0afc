"""What a resumed run may change. It follows its new config, or refuses."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torch.optim import Optimizer

from gpsnet_d2.config.loading import flatten
from gpsnet_d2.config.model_record import ModelRecord
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# These decide what the optimizer's saved state means, or govern a stage that is over.
_FIXED_KEYS = (
    "SOLVER.OPTIMIZER",
    "SOLVER.DETECTOR_STAGE.",
    "MODEL.FREEZE",
    "MODEL.BACKBONE.FREEZE_AT",
)
ADVICE = "To train on from its weights, give it as MODEL.WEIGHTS, with another OUTPUT_DIR"


def check_changed_settings(cfg: CfgNode, path: str, steps_done: int) -> None:
    """Refuse the changes since the checkpoint at `path` that cannot take effect; log the rest."""
    if steps_done > cfg.SOLVER.MAX_ITER:
        raise GPSNetError(
            f"cannot resume from {path}: it has had {steps_done} steps, "
            f"but SOLVER.MAX_ITER is {cfg.SOLVER.MAX_ITER}"
        )
    record = ModelRecord.read(path)
    before = flatten(record.settings) if record else {}
    now = flatten(ModelRecord.from_config(cfg, Vocabulary((), ())).settings)
    for key, value in now.items():
        if key == "SEED" or before.get(key, value) == value:  # each restart has a seed of its own
            continue
        change = f"{key} was {before[key]}, and is now {value}"
        is_detector_stage = key.startswith("SOLVER.DETECTOR_STAGE.") and not cfg.MODEL.RELATION_ON
        if key.startswith(_FIXED_KEYS) and not is_detector_stage:
            raise GPSNetError(f"cannot resume from {path}: {change}. {ADVICE}")
        if steps_done == cfg.SOLVER.MAX_ITER and key.startswith("SOLVER."):
            logger.warning("%s, but no step is left to use it. Raise SOLVER.MAX_ITER", change)
        else:
            logger.warning("From step %d on: %s", steps_done, change)


def check_training_data(cfg: CfgNode, path: str, state: dict[str, Any], checksum: str) -> None:
    """Refuse other training data than the trainer's saved `state` had."""
    if "training_data" in state:
        is_same = state["training_data"] == checksum
    else:  # format version 1 has only the names
        record = ModelRecord.read(path)
        is_same = not record or record.settings["DATASETS"]["TRAIN"] == list(cfg.DATASETS.TRAIN)
    if not is_same:
        raise GPSNetError(
            f"cannot resume from {path}: it was trained on other data than "
            f"{', '.join(cfg.DATASETS.TRAIN)} now holds. {ADVICE}"
        )


def data_checksum(parts: Iterable[Any]) -> str:
    """Hash arrays and plain values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).tobytes())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()


def file_summary(path: str | Path) -> tuple[str, int | None]:
    """Return a file's name and size. They outlast a move, and cost no reading of a large set."""
    path = Path(path)
    return path.name, path.stat().st_size if path.is_file() else None


def optimizer_settings(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Return each parameter group's learning rate, weight decay and so on."""
    return [
        {name: value for name, value in group.items() if name != "params"}
        for group in optimizer.param_groups
    ]


def restore_settings(optimizer: Optimizer, scheduler: Any, settings: list[dict[str, Any]]) -> None:
    """Put the config's `settings` back after a load, which replaces them with the saved ones."""
    scheduler.base_lrs = [group["initial_lr"] for group in settings]
    for group, configured in zip(optimizer.param_groups, settings, strict=True):
        group.update(configured)
    for group, rate in zip(optimizer.param_groups, scheduler.get_lr(), strict=True):
        group["lr"] = rate
