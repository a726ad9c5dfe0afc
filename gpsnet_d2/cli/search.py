"""`gpsnet search`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gpsnet_d2.cli.arguments import add_overwrite_option, at_least
from gpsnet_d2.errors import one_of
from gpsnet_d2.graph.exports import present, score_at
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.search.matches import Match, Matches, search_graphs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", type=Path, help="a graph file, or the output folder of predict")
    parser.add_argument(
        "triplets",
        nargs="+",
        metavar="TRIPLET",
        help='such as "person ride horse"; * is any name; an image must have them all',
    )
    parser.add_argument(
        "--min-score", type=at_least(0.0), metavar="SCORE", help="pass over weaker triplets"
    )
    parser.add_argument("--limit", type=at_least(1), metavar="N", help="only the best matches")
    parser.add_argument("--label-graph", metavar="GRAPH", help="its concepts may be used as names")
    parser.add_argument("--json", action="store_true", help="a line of JSON a match, with boxes")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write an .html report")
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.report:
        one_of("the report's suffix", args.report.suffix.lower(), (".html",))
    matches = search_graphs(
        args.graphs,
        *args.triplets,
        min_score=args.min_score,
        limit=args.limit,
        label_graph=args.label_graph,
    )
    failures = _write_report(matches, args) if args.report else 0
    if args.json:
        for match in matches:
            print(json.dumps(_as_json(match)))
    elif matches:
        lines = list(matches.file_names)
        for number in np.flatnonzero(~np.isnan(matches.times)).tolist():
            lines[number] += f"\t{matches.times[number]}"
        print("\n".join(lines))
    if not matches:
        print(f"No image in {matches.path} matches.", file=sys.stderr)
    return int(failures > 0)


def _write_report(matches: Matches, args: argparse.Namespace) -> int:
    """Write the matches as a report, and return how many of their images could not be read."""
    # A plain search should not wait for the libraries that read images.
    from gpsnet_d2.cli.export import check_output, export_report, require_fit_in_report

    check_output(args.report, matches.path, args.overwrite)
    require_fit_in_report(len(matches), "pass --limit or --min-score")
    graphs = (match.graph for match in matches)
    return export_report(graphs, args.report, title=", ".join(args.triplets), all_confident=True)


def _as_json(match: Match) -> dict[str, Any]:
    graph = match.graph
    triplets = [
        {
            "subject": _object_as_json(graph, subject),
            "predicate": graph.predicates[row],
            "object": _object_as_json(graph, object_),
            "score": score_at(graph.relation_scores, row),
        }
        for row, (subject, object_) in enumerate(graph.pairs.tolist())
    ]
    return present(
        file_name=graph.file_name,
        path=graph.path,
        image_id=graph.image_id,
        frame=graph.frame,
        time=graph.time,
        score=match.score,
        triplets=triplets,
    )


def _object_as_json(graph: SceneGraph, row: int) -> dict[str, Any]:
    return {
        "id": row,
        "label": graph.labels[row],
        "box": graph.boxes[row].tolist(),
        "score": score_at(graph.object_scores, row),
    }
