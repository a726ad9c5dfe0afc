"""`gpsnet demo`."""

import argparse
import logging
import sys
from pathlib import Path

from detectron2.utils.env import seed_all_rng

from gpsnet_d2 import SceneGraphPredictor, configure_for_data, model_zoo
from gpsnet_d2.data.photographs import read_photograph
from gpsnet_d2.engine.runs import train
from gpsnet_d2.structures.catalog import load_registered
from gpsnet_d2.visualization.picture import draw_graph

SHOWN_TRIPLETS = 10


def run(args: argparse.Namespace) -> None:
    path = args.photograph or load_registered("shapes_test").graphs[0].path
    photograph = read_photograph(path)
    weights = args.output / "model_final.pth"
    if not weights.exists():
        print("Training on generated shapes, once. This takes a minute or two.", file=sys.stderr)
        progress = logging.getLogger("detectron2.utils.events")
        progress.addHandler(logging.StreamHandler())
        progress.setLevel(logging.INFO)
        cfg = model_zoo.get_config("shapes")
        cfg.OUTPUT_DIR = str(args.output)
        configure_for_data(cfg)
        seed_all_rng(cfg.SEED)
        for task, figures in train(cfg, resume=True).items():
            name = "AP50" if task == "bbox" else "R@20"
            print(f"{task} {name}: {figures[name]:.1f}", file=sys.stderr)
    if args.photograph:
        print("This model knows only circles, squares, triangles and diamonds.", file=sys.stderr)
    graph = SceneGraphPredictor(weights, ["TEST.TRIPLETS_PER_IMAGE", SHOWN_TRIPLETS])(path)
    print(graph)
    picture = args.output / f"{Path(path).stem}_graph.jpg"
    draw_graph(photograph, graph).save(picture)
    print(f"Saved the picture to {picture}", file=sys.stderr)
