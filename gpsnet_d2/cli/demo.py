"""`gpsnet demo`."""

import argparse
import sys
from itertools import chain, count
from pathlib import Path

from matplotlib.cbook import get_sample_data

from gpsnet_d2 import SceneGraphPredictor
from gpsnet_d2.data.photographs import photograph_size

CREDIT = "Grace Hopper, by James S. Davis, U.S. Navy, 1984: public domain, from Matplotlib"


def run(args: argparse.Namespace) -> None:
    path = args.photograph or Path(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    photograph_size(path)  # fail before the model is loaded
    if not args.photograph:
        print(CREDIT, file=sys.stderr)
    graph = SceneGraphPredictor()(path)
    print(graph.highlights())
    endings = chain([""], (f"_{number}" for number in count(2)))
    names = (args.output / f"{path.stem[:50]}_graph{ending}.jpg" for ending in endings)
    picture = next(name for name in names if not name.exists())
    args.output.mkdir(parents=True, exist_ok=True)
    graph.draw().save(picture, quality=88)
    print(f"Saved the picture to {picture}", file=sys.stderr)
