"""`gpsnet export-onnx`."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from gpsnet_d2.cli.arguments import (
    add_model_arguments,
    add_overwrite_option,
    add_set_option,
    config_overrides,
)
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.files import refuse_to_replace
from gpsnet_d2.inference.backend import BackendOptions
from gpsnet_d2.user_modules import import_user_modules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", type=Path, metavar="MODEL.onnx")
    add_model_arguments(parser)
    parser.add_argument("--int8", action="store_true", help="quantise: smaller, and faster on CPUs")
    add_set_option(parser)
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> None:
    one_of("the output's suffix", args.output.suffix.lower(), (".onnx",))
    refuse_to_replace(args.output, args.overwrite)
    if args.weights and args.weights.lower().endswith(".onnx"):
        raise GPSNetError(f"{args.weights} is already exported; --weights takes a checkpoint")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise GPSNetError("exporting needs `pip install onnx onnxruntime`")
    from gpsnet_d2.deployment.export import export_onnx

    import_user_modules(args.imports)
    options = BackendOptions(args.weights, config_overrides(args), args.vocabulary, args.objects)
    agreement = export_onnx(args.output, options, int8=args.int8)
    print(
        f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.0f} MB). On sample images it "
        f"agrees with torch on {agreement:.0%} of the best triplets.",
        file=sys.stderr,
    )
