#!/usr/bin/env python
"""Train or evaluate a scene graph model. See docs/training.md."""

import sys

from detectron2.engine import default_argument_parser, launch

from gpsnet_d2 import GPSNetError
from gpsnet_d2.engine.runs import run

if __name__ == "__main__":
    args = default_argument_parser().parse_args()
    try:
        launch(run, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,))
    except GPSNetError as error:
        sys.exit(f"error: {error}")
