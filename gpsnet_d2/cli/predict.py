"""`gpsnet predict`."""

import argparse
import hashlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from gpsnet_d2 import SceneGraphPredictor
from gpsnet_d2.data.checks import check_boxes
from gpsnet_d2.data.photographs import read_photograph
from gpsnet_d2.errors import GPSNetError, PhotographError
from gpsnet_d2.files import read_json
from gpsnet_d2.structures.graph_file import encode_graph, read_graphs
from gpsnet_d2.structures.problems import Problems
from gpsnet_d2.structures.scene_graph import SceneGraph
from gpsnet_d2.structures.vocabulary import UNKNOWN, NameIndex
from gpsnet_d2.visualization.picture import draw_graph

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
DRAWN_TRIPLETS = 10


def run(args: argparse.Namespace) -> int:
    if bool(args.inputs) == bool(args.boxes):
        raise GPSNetError("give either photographs and folders, or --boxes, which names its own")
    if args.label_map and not args.boxes:
        raise GPSNetError("--label-map translates the labels of --boxes")
    results, pictures = args.output / "graphs.jsonl", args.output / "pictures"
    if results.exists() and not (args.resume or args.overwrite):
        raise GPSNetError(
            f"{results} exists; pass --resume or --overwrite, or choose another folder"
        )
    sources = list(read_graphs(args.boxes)) if args.boxes else _photographs(args.inputs, pictures)
    predictor = SceneGraphPredictor(args.weights, [word for pair in args.set for word in pair])
    if args.boxes:
        sources = _checked(_translated(sources, args.label_map), predictor)

    done = _start(args, results)
    failures = 0
    with results.open("ab", buffering=0) as file:
        for source in tqdm(sources, unit="photograph", disable=None):
            source = replace(source, file_name=os.path.realpath(source.path))
            if (source.file_name, source.image_id) in done:
                continue
            try:
                graph = predictor.predict(source, given=bool(args.boxes))
                if not args.no_pictures:
                    _save_picture(graph, pictures)
            except PhotographError as error:
                tqdm.write(f"error: {error}", file=sys.stderr)
                failures += 1
            else:
                file.write(encode_graph(graph))
    print(f"{results} holds {len(sources) - failures} of {len(sources)} graphs", file=sys.stderr)
    return int(failures > 0)


def _photographs(inputs: list[Path], pictures: Path) -> list[SceneGraph]:
    """Each file once. In folders, hidden files and our own pictures are passed over."""
    paths: dict[Path, None] = {}
    for item in inputs:
        found = [item]
        if item.is_dir():
            found = [
                path
                for path in sorted(item.rglob("*"))
                if path.suffix.lower() in SUFFIXES
                and not path.name.startswith(".")
                and path.parent.resolve() != pictures.resolve()
            ]
        if not found:
            raise GPSNetError(f"{item} holds no photographs ({', '.join(sorted(SUFFIXES))})")
        paths |= dict.fromkeys(path.resolve() for path in found)
    return [SceneGraph(str(path), str(path), [], [], [], []) for path in paths]


def _translated(sources: list[SceneGraph], label_map: Path | None) -> list[SceneGraph]:
    if label_map is None:
        return sources
    table = read_json(label_map, dict[str, str | None])
    index, ours = NameIndex(list(table)), list(table.values())
    return [
        replace(graph, labels=[x if index[x] == UNKNOWN else ours[index[x]] for x in graph.labels])
        for graph in sources
    ]


def _checked(sources: list[SceneGraph], predictor: SceneGraphPredictor) -> list[SceneGraph]:
    problems = Problems()
    for source in sources:
        for fault in predictor.faults_of_given(source):
            problems.error(source.place, fault)
    check_boxes(sources, problems)
    problems.raise_errors()
    return sources


def _start(args: argparse.Namespace, results: Path) -> set[tuple[str, int | str | None]]:
    """Prepare the results file, and return the photographs that it already holds."""
    settings = {"set": args.set}
    for name in ("weights", "boxes", "label_map"):
        if path := getattr(args, name):
            settings[name] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    record = results.with_name("settings.json")
    if not (args.resume and results.exists()):
        args.output.mkdir(parents=True, exist_ok=True)
        results.write_bytes(b"")
        record.write_text(json.dumps(settings))
        return set()
    if read_json(record, dict) != settings:
        raise GPSNetError(f"{results} was made with other weights, boxes or settings")
    with results.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))  # a torn last line
    return {(graph.file_name, graph.image_id) for graph in read_graphs(results)}


def _save_picture(graph: SceneGraph, folder: Path) -> None:
    # Photographs in different folders may have the same name.
    mark = hashlib.sha256(f"{graph.file_name}{graph.image_id}".encode()).hexdigest()[:8]
    photograph = read_photograph(graph.path, ignore_exif=graph.ignore_exif)
    folder.mkdir(exist_ok=True)
    picture = draw_graph(photograph, graph, DRAWN_TRIPLETS)
    picture.save(folder / f"{Path(graph.path).stem[:50]}_{mark}.jpg")
