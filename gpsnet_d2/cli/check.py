"""`gpsnet check`."""

import argparse
import random
from collections import Counter
from pathlib import Path

from gpsnet_d2.cli.arguments import DATASET_HELP
from gpsnet_d2.datasets.checks import check_boxes, check_images, check_records
from gpsnet_d2.datasets.formats.common import Reader
from gpsnet_d2.datasets.sources import find_splits
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.problems import Problems, errors_in
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.media.images import read_image
from gpsnet_d2.written import WrittenFiles

SHOWN_PREDICATES = 5
RARE_BELOW = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=DATASET_HELP)
    parser.add_argument("--labels-only", action="store_true", help="do not look for the images")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save pictures of samples here")
    parser.add_argument(
        "--samples", type=int, default=12, metavar="N", help="how many, of each split"
    )


def run(args: argparse.Namespace) -> int:
    num_errors = num_warnings = num_images = 0
    for split, read in find_splits(args.dataset).items():
        print(f"== {split}")
        problems = Problems()
        num_images += check_split(split, read, args, problems)
        for warning in problems.warnings:
            print(f"warning: {warning}")
        for error in problems.errors:
            print(f"error: {error}")
        num_errors += len(problems.errors)
        num_warnings += len(problems.warnings)
    if not (num_images or num_errors):
        print(f"error: {args.dataset}: there are no images")
        num_errors += 1
    print(f"{num_errors} errors, {num_warnings} warnings")
    return 1 if num_errors else 0


def check_split(split: str, read: Reader, args: argparse.Namespace, problems: Problems) -> int:
    """Check, summarise and draw one split. Return its number of images."""
    try:
        dataset = read(problems)
    except GPSNetError as error:
        problems.errors.append(str(error))
        return 0
    check_records(dataset, problems)
    if args.labels_only:
        check_boxes(dataset.graphs, problems)
    else:
        check_images(dataset.graphs, problems, decode=True)
    print(*summarise(dataset), sep="\n")
    if args.draw:
        draw_samples(dataset.graphs, args.samples, args.draw / split, problems)
    return len(dataset.graphs)


def _oddities(graphs: list[SceneGraph]) -> Counter[str]:
    """Count what is allowed, but worth knowing."""
    counts: Counter[str] = Counter()
    for graph in graphs:
        subjects, objects = graph.pairs.T
        counts["images have no relations"] += 0 if len(graph.pairs) else 1
        counts["relations join an object to itself"] += (subjects == objects).sum()
        if graph.width and graph.height:
            limits = [graph.width, graph.height, graph.width, graph.height]
            is_outside = (graph.boxes < 0) | (graph.boxes > limits)
            counts["boxes pass the border"] += int(is_outside.any(axis=1).sum())
    return counts


def summarise(dataset: SceneGraphDataset) -> list[str]:
    """Return the lines that describe a data set: its size, its predicates, and notes."""
    graphs, vocabulary = dataset.graphs, dataset.vocabulary
    reader_notes = [f"note: {note}" for note in dataset.notes]
    if not graphs:
        return ["empty", *reader_notes]
    index = vocabulary.predicate_index
    by_number = Counter(index[predicate] for graph in graphs for predicate in graph.predicates)
    counts = Counter({name: by_number[number] for number, name in enumerate(vocabulary.predicates)})
    used = [f"{name} ({count})" for name, count in counts.most_common() if count]
    num_objects = sum(len(graph.boxes) for graph in graphs)
    num_rare = sum(0 < count < RARE_BELOW for count in counts.values())
    lines = [
        f"{len(graphs)} images, {num_objects} objects, {by_number.total()} relations",
        f"{len(vocabulary.objects)} object classes, {len(counts)} predicates, of which "
        f"{len(counts) - len(used)} never occur and {num_rare} occur under {RARE_BELOW} times",
    ]
    commonest, others = used[:SHOWN_PREDICATES], used[SHOWN_PREDICATES:]
    if commonest:
        lines.append(f"commonest: {', '.join(commonest)}")
    if others:
        lines.append(f"rarest: {', '.join(others[-SHOWN_PREDICATES:])}")
    lines += [f"note: {count} {what}" for what, count in _oddities(graphs).items() if count]
    return lines + reader_notes


def draw_samples(graphs: list[SceneGraph], count: int, folder: Path, problems: Problems) -> None:
    """Draw random graphs on their images. Only pictures that we drew earlier are replaced."""
    from gpsnet_d2.visualization.picture import draw_picture  # slow to import, and seldom needed

    written = WrittenFiles(folder / "samples")
    drawn: list[Path] = []
    num_tried = 0
    for number in random.Random(0).sample(range(len(graphs)), len(graphs)):
        graph = graphs[number]
        if num_tried >= count:
            break
        if any(errors_in(graph)):
            continue
        try:
            image = read_image(graph.path, ignore_exif=graph.ignore_exif)
        except GPSNetError:  # already among the problems
            continue
        num_tried += 1
        path = folder / f"{number}_{Path(graph.path).stem[:100]}.jpg"
        try:
            written.write(path, draw_picture(image, graph))
            drawn.append(path)
        except GPSNetError as error:
            problems.errors.append(str(error))
    if drawn:
        written.remove(keep=drawn)
    print(f"drew {len(drawn)} pictures in {folder}")
