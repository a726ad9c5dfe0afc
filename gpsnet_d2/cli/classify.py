"""`gpsnet classify`."""

import argparse
import json
import sys
from itertools import islice
from pathlib import Path

from gpsnet_d2.cli.arguments import add_set_option, at_least, config_overrides
from gpsnet_d2.errors import ImageError
from gpsnet_d2.label_graph.classification.predictor import LabelPredictor
from gpsnet_d2.media.images import first_page_note, load_image
from gpsnet_d2.media.kinds import is_video
from gpsnet_d2.media.sources import find_files
from gpsnet_d2.user_modules import add_import_option, import_user_modules

DEFAULT_TOP = 3

Layers = dict[str, dict[str, float]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="or folders")
    parser.add_argument("--graph", help="labels to score by their text (default: everyday things)")
    parser.add_argument("--weights", help="a trained label graph's checkpoint")
    for option, value in (("--given", "true"), ("--given-false", "false")):
        text = f"a label known to be {value}; may be repeated"
        parser.add_argument(option, action="append", default=[], metavar="LABEL", help=text)
    parser.add_argument(
        "--top", type=at_least(1), metavar="N", help="of each layer (default: 3; in JSON, all)"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON line for each image")
    add_set_option(parser, "a config key; may be repeated")
    add_import_option(parser)


def run(args: argparse.Namespace) -> int:
    import_user_modules(args.imports)
    paths = find_files(args.images)
    predictor = LabelPredictor(args.weights, config_overrides(args), graph=args.graph)
    failures = 0
    for path in paths:
        try:
            layers = _classify(predictor, path, args)
        except ImageError as error:
            print(f"error: {error}", file=sys.stderr)
            failures += 1
            continue
        describe = _as_json if args.json else _as_text
        print(describe(path, layers, args), flush=True)
    return int(failures > 0)


def _classify(predictor: LabelPredictor, path: str, args: argparse.Namespace) -> Layers:
    if is_video(path):
        raise ImageError(f"{path} is a video; classify takes still images")
    image = load_image(path, short_side=predictor.mapper.side)
    if image.has_more_pages:
        print(f"note: {first_page_note(path)}", file=sys.stderr)
    bgr_pixels = image.pixels[:, :, ::-1]
    return predictor(bgr_pixels, args.given, args.given_false)


def _best(layers: Layers, count: int | None) -> Layers:
    return {layer: dict(islice(labels.items(), count)) for layer, labels in layers.items()}


def _as_json(path: str, layers: Layers, args: argparse.Namespace) -> str:
    line = {"file_name": path, "layers": _best(layers, args.top)}
    if args.weights:
        line["labels"] = _best(layers, args.top or DEFAULT_TOP)
    return json.dumps(line)


def _as_text(path: str, layers: Layers, args: argparse.Namespace) -> str:
    lines = [path]
    for layer, labels in _best(layers, args.top or DEFAULT_TOP).items():
        scored = ", ".join(f"{label} {probability:.2f}" for label, probability in labels.items())
        lines.append(f"  {layer}: {scored}")
    return "\n".join(lines)
