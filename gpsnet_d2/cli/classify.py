"""`gpsnet classify`."""

import argparse
import json
import sys
from itertools import islice

from gpsnet_d2 import LabelPredictor
from gpsnet_d2.data.inputs import find_files
from gpsnet_d2.errors import PhotographError


def run(args: argparse.Namespace) -> int:
    paths, predictor, failures = find_files(args.photographs), LabelPredictor(args.weights), 0
    for path in paths:
        try:
            layers = predictor(path, args.given, args.given_false)
        except PhotographError as error:
            print(f"error: {error}", file=sys.stderr)
            failures += 1
            continue
        best = {layer: dict(islice(own.items(), args.top)) for layer, own in layers.items()}
        if args.json:
            print(json.dumps({"file_name": path, "labels": best}))
            continue
        print(path)
        for layer, own in best.items():
            print(f"  {layer}:", ", ".join(f"{name} {score:.2f}" for name, score in own.items()))
    return int(failures > 0)
