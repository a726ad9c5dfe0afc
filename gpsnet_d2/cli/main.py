"""The arguments of `gpsnet`."""

import argparse
import io
import math
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from gpsnet_d2.errors import GPSNetError

_SOURCE = "a file, a folder, FOLDER:SPLIT, or a built-in name such as vrd_test"


def _at_least(least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := type(least)(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be {least:g} or more")
        return value

    return number


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpsnet", description="Scene graphs with GPS-Net.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "print one photograph's triplets, and save its picture")
    demo.add_argument("photograph", nargs="?", type=Path, help="default: a public-domain one")
    demo.add_argument("--output", type=Path, default=Path("output/demo"), metavar="DIR")

    predict = command("predict", "write the scene graphs of photographs to DIR/graphs.jsonl")
    predict.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="photographs, videos and folders"
    )
    predict.add_argument("--output", type=Path, required=True, metavar="DIR")
    predict.add_argument("--weights", help="a checkpoint; default: the starter model")
    predict.add_argument("--boxes", type=Path, metavar="GRAPHS", help="relate this file's objects")
    predict.add_argument(
        "--label-map", metavar="FILE", help="JSON: their label to ours, or to null; or `coco`"
    )
    predict.add_argument("--no-pictures", action="store_true", help="and no report.html")
    predict.add_argument(
        "--every",
        type=_at_least(0.0),
        default=1.0,
        metavar="SECONDS",
        help="between the frames taken from a video; default: 1; 0 takes all",
    )
    predict.add_argument(
        "--processes", type=_at_least(1), default=1, metavar="N", help="they share the GPUs, if any"
    )
    predict.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="a config key"
    )
    earlier = predict.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue an interrupted run")
    earlier.add_argument("--overwrite", action="store_true", help="replace earlier results")

    export = command("export", "write a graph file as CSV, Graphviz DOT or an HTML report")
    export.add_argument("graphs", type=Path, help="a graph file")
    export.add_argument("output", type=Path, help="a .csv, .dot or .html file")
    export.add_argument("--confident", action="store_true", help="only what the pictures show")
    export.add_argument("--overwrite", action="store_true", help="replace a file that is there")

    classify = command("classify", "print the labels of whole images, in each concept layer")
    classify.add_argument("photographs", nargs="+", type=Path, metavar="PHOTO", help="or folders")
    classify.add_argument("--weights", required=True, help="a label graph's checkpoint")
    for option, value in (("--given", "true"), ("--given-false", "false")):
        text = f"a label known to be {value}; may be repeated"
        classify.add_argument(option, action="append", default=[], metavar="LABEL", help=text)
    classify.add_argument("--top", type=_at_least(1), default=3, metavar="N", help="of each layer")
    classify.add_argument("--json", action="store_true", help="print a JSON line for each image")

    graph = command("label-graph", "build a label graph, or check and draw one")
    graph.add_argument("source", help="what --from reads")
    graph.add_argument("output", type=Path, help="a .json file; or .dot, .svg, .png or .pdf")
    graph.add_argument(
        "--from",
        dest="kind",
        choices=("graph", "hierarchy", "attributes", "cooccurrence", "hypernyms", "similarity"),
        default="graph",
        help="see docs/label_graphs.md",
    )
    graph.add_argument("--wordnet", default="/usr/share/wordnet", metavar="DIR")
    graph.add_argument("--overwrite", action="store_true", help="replace a file that is there")

    score = command("score", "score predictions against the truth; needs no model or photographs")
    score.add_argument("truth", help=_SOURCE)
    score.add_argument("predictions", type=Path, help="a graph file")
    score.add_argument("--protocol", choices=("vg", "vrd", "openimages"), default="vg")
    score.add_argument("--train", metavar="GRAPHS", help="the training set, for zero-shot recall")
    score.add_argument(
        "--zero-shot", type=Path, metavar="FILE", help="a fixed list of unseen triples"
    )
    score.add_argument("--vocabulary", type=Path, metavar="FILE", help="a vocabulary.json")
    score.add_argument("--matching", choices=("cover", "greedy"), default="cover")
    score.add_argument("--per-predicate", action="store_true", help="a row for each predicate too")
    score.add_argument("--json", action="store_true", help="print one flat JSON object")

    check = command("check", "report a data set's counts and all its problems")
    check.add_argument("dataset", help=_SOURCE)
    check.add_argument("--labels-only", action="store_true", help="do not look for the photographs")
    check.add_argument("--draw", type=Path, metavar="DIR", help="save pictures of true graphs here")
    check.add_argument(
        "--samples", type=int, default=12, metavar="N", help="how many, of each split"
    )

    convert = command("convert", "write a data set as graph files, with their vocabulary.json")
    convert.add_argument("dataset", help=_SOURCE)
    convert.add_argument("output", type=Path, help="a .jsonl file, or a folder for every split")
    convert.add_argument("--overwrite", action="store_true", help="replace files that are there")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return import_module(f"gpsnet_d2.cli.{args.command.replace('-', '_')}").run(args) or 0
    except BrokenPipeError:  # as in `gpsnet check ... | head`
        sys.stderr.close()
        return 128 + signal.SIGPIPE
    except (GPSNetError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
