"""`gpsnet export`."""

import argparse
import hashlib
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from gpsnet_d2.cli.arguments import DATASET_HELP, add_overwrite_option
from gpsnet_d2.datasets import label_studio_tasks
from gpsnet_d2.datasets.sources import path_and_split, read_any_graphs
from gpsnet_d2.errors import GPSNetError, ImageError, one_of
from gpsnet_d2.files import refuse_to_replace, replacing
from gpsnet_d2.graph.graph_file import VOCABULARY_FILE, read_vocabulary, write_graphs
from gpsnet_d2.graph.highlights import highlights
from gpsnet_d2.graph.relocation import relative_path
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.graph.selection import confident_part
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.media.earlier_output import GRAPH_FILE
from gpsnet_d2.media.images import to_jpeg
from gpsnet_d2.media.sources import pixels_of
from gpsnet_d2.visualization import report
from gpsnet_d2.visualization.cards import LONG_SIDE, make_card
from gpsnet_d2.visualization.image_folder import ImageFolder
from gpsnet_d2.written import WrittenFiles

SUFFIXES = (".csv", ".dot", ".html", ".json", ".jsonl")
DATASET_SUFFIXES = (".csv", ".json", ".jsonl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", help=f"a graph file, or any data set: {DATASET_HELP}")
    parser.add_argument(
        "output",
        type=Path,
        help="a .csv, .dot or .html file; a .jsonl graph file; or .json, for Label Studio's tasks",
    )
    parser.add_argument("--confident", action="store_true", help="only what the pictures show")
    parser.add_argument(
        "--document-root",
        type=Path,
        metavar="DIR",
        help="for tasks: the folder from which Label Studio serves local files; default: /",
    )
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> int:
    """Each writer puts its file in place only after it has read the whole input."""
    kind = one_of("the output's suffix", args.output.suffix.lower(), SUFFIXES)
    if args.document_root and kind != ".json":
        raise GPSNetError("--document-root is for Label Studio's tasks, which are a .json file")
    source = args.graphs
    if Path(source, GRAPH_FILE).is_file():
        source = str(Path(source, GRAPH_FILE))
    check_output(args.output, source, args.overwrite)
    graphs: Iterable[SceneGraph] = read_any_graphs(source)

    if kind == ".json":
        export_tasks(graphs, args.output, _declared_vocabulary(source), args.document_root)
        return 0
    if args.confident:
        # In a table or a diagram, objects keep the numbers that they have in the input.
        graphs = map(confident_part if kind == ".jsonl" else highlights, graphs)
    if kind == ".html":
        # This first pass finds bad lines before any time is spent on images.
        count = sum(1 for _ in islice(read_any_graphs(source), report.MAX_IMAGES + 1))
        require_fit_in_report(count, "`gpsnet search` can write one of the matches")
        return int(export_report(graphs, args.output) > 0)
    if kind == ".jsonl":
        folder = args.output.parent
        moved = (replace(graph, file_name=relative_path(graph, folder)) for graph in graphs)
        write_graphs(args.output, moved)
    elif kind == ".csv":
        export_csv(graphs, args.output)
    else:
        with replacing(args.output) as file:
            file.writelines(graph.to_dot().encode() for graph in graphs)
    return 0


def check_output(output: Path, source: str | Path, overwrite: bool) -> None:
    """Refuse an output that is the input or may be a part of it, or that may not be replaced."""
    source, _ = path_and_split(source)
    if output.exists() and source.exists():
        is_inside = source.is_dir() and source.resolve() in output.resolve().parents
        if output.samefile(source):
            raise GPSNetError(f"{output} would be both the input and the output")
        if is_inside and output.suffix.lower() in DATASET_SUFFIXES:
            raise GPSNetError(f"{output} may be a part of the input {source}; choose another name")
    if output.name == VOCABULARY_FILE:
        raise GPSNetError(f"{output}: that name is kept for the vocabulary of graph files")
    if output.is_dir():
        raise GPSNetError(f"{output} is a folder")
    refuse_to_replace(output, overwrite)


def export_csv(graphs: Iterable[SceneGraph], path: Path) -> None:
    header = SceneGraph.empty("", "").to_csv()
    with replacing(path) as file:
        file.write(header.encode("utf-8-sig"))  # the BOM tells Excel that this is UTF-8
        for graph in graphs:
            file.write(graph.to_csv(header=False, folder=path.parent).encode())


def require_fit_in_report(image_count: int, advice: str) -> None:
    if image_count > report.MAX_IMAGES:
        raise GPSNetError(f"a report holds at most {report.MAX_IMAGES:,} images; {advice}")


def export_report(
    graphs: Iterable[SceneGraph],
    path: Path,
    title: str = "Scene graphs",
    all_confident: bool = False,
) -> int:
    """Write a report, and return how many images could not be read. They are named and left out."""
    failures = successes = 0
    with report.ReportWriter(path, title=title) as writer:
        for graph in tqdm(graphs, unit="image", leave=False, disable=None, delay=1):
            # Without a stated size, the boxes can only be placed on the image at its full size.
            short_side = LONG_SIDE // 2 if graph.width and graph.height else None
            try:
                pixels = pixels_of(graph, short_side)
            except ImageError as error:
                tqdm.write(f"error: {graph.place}: {error}", file=sys.stderr)
                failures += 1
                continue
            writer.add(make_card(graph, pixels, all_confident=all_confident))
            successes += 1
        if failures and not successes:
            raise GPSNetError(f"no image could be read, so {path} was not written")
    return failures


def _declared_vocabulary(source: str) -> Vocabulary:
    """Return the names that are listed beside a graph file, whether or not it uses them."""
    listing = Path(source).parent / VOCABULARY_FILE
    is_declared = source.lower().endswith(".jsonl") and listing.is_file()
    return read_vocabulary(listing) if is_declared else Vocabulary((), ())


def export_tasks(
    graphs: Iterable[SceneGraph], path: Path, known: Vocabulary, document_root: Path | None
) -> None:
    """Write Label Studio's tasks, their config, and copies of what a browser cannot show."""
    config = path.with_suffix(".xml")
    written = WrittenFiles(path)
    written.require_writable(config)
    labels: set[str | None] = set()
    predicates: set[str] = set()
    tasks = []
    with closing(ImageFolder(path, written)) as copies:
        for graph in graphs:
            # The config also offers the names that are not confident: they may be the right ones.
            labels.update(graph.labels)
            predicates.update(graph.predicates)
            image = Path(graph.path)
            if label_studio_tasks.needs_copy(graph):
                jpeg = to_jpeg(Image.fromarray(pixels_of(graph)))
                digest = hashlib.sha256(jpeg).hexdigest()[:12]
                mark = digest if graph.frame is None else f"{graph.frame:06d}_{digest}"
                image = copies.add(f"{image.stem[:50]}_{mark}.jpg", jpeg)
            tasks.append(label_studio_tasks.make_task(confident_part(graph), image, document_root))
        if not tasks:
            raise GPSNetError(f"there are no images, so {path} was not written")

        vocabulary = known.extended(labels, predicates)
        with replacing(path) as file:
            file.write(label_studio_tasks.encode_tasks(tasks))
            written.write(config, label_studio_tasks.labelling_config(vocabulary))
            # Earlier copies stay, since a project in Label Studio may still show them.
            copies.commit(keep=written.paths())
    print(f"wrote {len(tasks)} tasks to {path}, and their config to {config}", file=sys.stderr)
    if len(copies):
        print(f"{copies.path} has JPEG copies of what a browser cannot show", file=sys.stderr)
