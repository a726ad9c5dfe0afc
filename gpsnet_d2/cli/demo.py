"""`gpsnet demo`: one image's triplets and picture."""

import argparse
import sys
from itertools import count
from pathlib import Path

from gpsnet_d2.cli.arguments import add_model_arguments
from gpsnet_d2.files import replacing
from gpsnet_d2.inference.predictor import SceneGraphPredictor
from gpsnet_d2.media.images import image_size
from gpsnet_d2.user_modules import import_user_modules
from gpsnet_d2.visualization.picture import JPEG_QUALITY

CREDIT = "Grace Hopper, by James S. Davis, U.S. Navy, 1984: public domain, from Matplotlib"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", nargs="?", type=Path, help="default: a public-domain one")
    parser.add_argument("--output", type=Path, default=Path("output/demo"), metavar="DIR")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    path = args.image or _sample_image()
    image_size(path)  # fail before the model is loaded
    import_user_modules(args.imports)
    predictor = SceneGraphPredictor(args.weights, vocabulary=args.vocabulary, objects=args.objects)
    graph = predictor(path)
    print(graph.highlights())

    picture = _free_name(args.output, f"{path.stem[:50]}_graph")
    with replacing(picture) as file:
        graph.draw().save(file, "JPEG", quality=JPEG_QUALITY)
    print(f"Saved the picture to {picture}", file=sys.stderr)


def _sample_image() -> Path:
    from matplotlib.cbook import get_sample_data  # Matplotlib is slow to import

    print(CREDIT, file=sys.stderr)
    return Path(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))


def _free_name(folder: Path, stem: str) -> Path:
    path = folder / f"{stem}.jpg"
    numbers = count(2)
    while path.exists():
        path = folder / f"{stem}_{next(numbers)}.jpg"
    return path
