"""`gpsnet label-graph`."""

import argparse
import shutil
import subprocess
from pathlib import Path

from gpsnet_d2.cli.arguments import add_overwrite_option
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.files import read_lines, refuse_to_replace, replacing
from gpsnet_d2.label_graph import builders
from gpsnet_d2.label_graph.datasets.sources import load_labelled_images
from gpsnet_d2.label_graph.graph import LabelGraph
from gpsnet_d2.label_graph.wordnet import DEBIAN_FOLDER

SUFFIXES = (".json", ".dot", ".svg", ".png", ".pdf")
# Beyond this, Graphviz takes minutes and the picture shows nothing.
MAX_DRAWN_EDGES = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="what --from reads")
    parser.add_argument("output", type=Path, help="a .json file; or .dot, .svg, .png or .pdf")
    parser.add_argument(
        "--from",
        dest="kind",
        choices=("graph", "hierarchy", "attributes", "cooccurrence", "hypernyms", "similarity"),
        default="graph",
        help="see docs/label_graphs.md",
    )
    parser.add_argument("--wordnet", default=DEBIAN_FOLDER, metavar="DIR")
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> None:
    suffix = one_of("the output's suffix", args.output.suffix.lower(), SUFFIXES)
    refuse_to_replace(args.output, args.overwrite)
    graph = _build(args.kind, args.source, args.wordnet)
    content = (graph.to_text() if suffix == ".json" else graph.to_dot()).encode()
    if suffix not in (".json", ".dot"):
        if not shutil.which("dot"):
            raise GPSNetError(f"{suffix} needs Graphviz's `dot`; install it, or write a .dot file")
        if content.count(b" -- ") > MAX_DRAWN_EDGES:
            raise GPSNetError(
                f"the limit is {MAX_DRAWN_EDGES} edges in a picture; write a .dot file"
            )
        content = subprocess.check_output(["dot", f"-T{suffix[1:]}"], input=content)
    with replacing(args.output) as file:
        file.write(content)
    print(f"{args.output}: {graph.summary()}")


def _build(kind: str, source: str, wordnet: str) -> LabelGraph:
    if kind == "graph":
        return LabelGraph.load(source)
    if kind == "hierarchy":
        return builders.from_hierarchy(source)
    if kind == "attributes":
        return builders.from_attribute_table(source)
    if kind == "hypernyms":
        return builders.from_wordnet_hypernyms(read_lines(Path(source)), folder=wordnet)
    dataset = load_labelled_images(source).without_remarks()
    if kind == "cooccurrence":
        return builders.from_cooccurrence(dataset.graph.layers, dataset.labels)
    return builders.from_wordnet_similarity(dataset.graph.layers, wordnet)
