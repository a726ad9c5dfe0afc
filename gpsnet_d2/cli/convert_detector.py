"""`gpsnet convert-detector`."""

import argparse
import sys
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import Tensor

from gpsnet_d2 import model_zoo
from gpsnet_d2.checkpoint_file import HEADER_KEY, read_checkpoint
from gpsnet_d2.cli.arguments import (
    DATASET_HELP,
    add_overwrite_option,
    add_set_option,
    config_overrides,
)
from gpsnet_d2.config import load_config
from gpsnet_d2.config.model_record import ModelRecord
from gpsnet_d2.d2.catalog import set_vocabulary
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.detectors.shared.weights import convert_weights
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import refuse_to_replace, replacing
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.open_vocabulary.vocabularies import shipped_vocabulary
from gpsnet_d2.training.checkpointer import is_training_record

CONFIG = "vg150/gpsnet_X_101_FPN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="Scene-Graph-Benchmark's model_final.pth")
    parser.add_argument("output", type=Path, help="a .pth file, for MODEL.WEIGHTS")
    parser.add_argument(
        "--names", metavar="DATASET", help=f"what it was trained on, if not VG150: {DATASET_HELP}"
    )
    add_set_option(parser, "a config key, for a detector of other sizes than the X-101-FPN")
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> None:
    if args.output.suffix != ".pth":
        raise GPSNetError(f"{args.output}: the name must end in .pth")
    refuse_to_replace(args.output, args.overwrite)
    weights = convert_weights(read_checkpoint(args.checkpoint)["model"])
    if not any(key.startswith("proposal_generator.") for key in weights):
        raise GPSNetError(f"{args.checkpoint} is no checkpoint of Scene-Graph-Benchmark")

    vocabulary = load_dataset(args.names, "train").vocabulary if args.names else _vg150_names()
    overrides = config_overrides(args)
    cfg = load_config(model_zoo.get_config_file(CONFIG), overrides)
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.RELATION_ON = False
    set_vocabulary(cfg, vocabulary)
    content = {
        "model": _fitted(weights, cfg, args.checkpoint),
        HEADER_KEY: ModelRecord.from_config(cfg, vocabulary).state_dict(),
    }
    with replacing(args.output) as file:
        torch.save(content, file)
    print(
        f"wrote a detector of {len(vocabulary.objects)} classes to {args.output}", file=sys.stderr
    )


def _vg150_names() -> Vocabulary:
    """VG150 numbers its names in alphabetical order."""
    names = shipped_vocabulary("vg150")
    return Vocabulary(tuple(sorted(names.objects)), tuple(sorted(names.predicates)))


def _fitted(weights: dict[str, Tensor], cfg: CfgNode, source: str) -> dict[str, Tensor]:
    """Return the state dict of the config's model, all of which `weights` must fill exactly."""
    state = build_model(cfg).state_dict()
    needed = {
        key: tuple(value.shape) for key, value in state.items() if not is_training_record(key)
    }
    given = {key: tuple(value.shape) for key, value in weights.items()}
    for key in needed | given:
        if needed.get(key) != given.get(key):
            raise GPSNetError(
                f"{source} does not fit the config {CONFIG}: {key} is {given.get(key, 'missing')}, "
                f"and should be {needed.get(key, 'absent')}. "
                "Give other sizes with --set, and other classes with --names"
            )
        if not weights[key].isfinite().all():
            raise GPSNetError(f"{source}: {key} is not finite")
    return state | weights
