"""The arguments that several commands share."""

import argparse
import math
from collections.abc import Callable

from gpsnet_d2.user_modules import add_import_option

DATASET_HELP = "a file, a folder, FOLDER:SPLIT, or a built-in name such as vrd_test"


def at_least(least: float) -> Callable[[str], float]:
    """Return an argument type for numbers of the same type as `least`, and no smaller."""

    def number(text: str) -> float:
        value = type(least)(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be {least:g} or more")
        return value

    return number


def name_list(text: str) -> list[str]:
    """Split names at their commas. This is an argument type."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a scene graph model, and the names that it answers in."""
    parser.add_argument("--weights", help="a checkpoint; default: the starter model")
    parser.add_argument(
        "--vocabulary",
        metavar="NAME",
        help="the starter's names: everyday (the default), vrd, vg150, or a vocabulary.json",
    )
    parser.add_argument(
        "--objects",
        type=name_list,
        metavar="NAMES",
        help='replace its object names, as in "forklift,helmet,pallet"',
    )
    add_import_option(parser)


def add_set_option(parser: argparse.ArgumentParser, help_text: str = "a config key") -> None:
    """Add `--set KEY VALUE`, whose pairs are `args.set`."""
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help=help_text
    )


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace output that is there")


def config_overrides(args: argparse.Namespace) -> list[str]:
    """Return the pairs of `--set` as the flat list that a config merges."""
    return [word for pair in args.set for word in pair]
