"""`gpsnet score`."""

import argparse
import json
import sys

from gpsnet_d2.data.checks import check_records
from gpsnet_d2.data.sources import load_dataset
from gpsnet_d2.evaluation.scorer import Scorer
from gpsnet_d2.structures.graph_file import read_graphs, read_vocabulary
from gpsnet_d2.structures.problems import Problems
from gpsnet_d2.structures.scene_graph import SceneGraphDataset
from gpsnet_d2.visualization.tables import format_figures


def run(args: argparse.Namespace) -> None:
    truth = load_dataset(args.truth, "test")
    if args.vocabulary:
        truth = SceneGraphDataset(truth.graphs, read_vocabulary(args.vocabulary), notes=truth.notes)
        check_records(truth, problems := Problems())
        problems.raise_errors()
    scorer = Scorer(
        truth,
        [args.protocol],
        matching=args.matching,
        training=load_dataset(args.train, "train").graphs if args.train else (),
        zero_shot_file=args.zero_shot,
    )
    scorer.add(read_graphs(args.predictions))
    report = scorer.report(args.protocol)
    for remark in truth.notes + report.remarks():
        print(f"note: {remark}", file=sys.stderr)
    if args.json:
        print(json.dumps(report.figures))
    else:
        print(format_figures(report.figures, details=args.per_predicate))
