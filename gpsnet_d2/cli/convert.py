"""`gpsnet convert`."""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from gpsnet_d2.cli.arguments import DATASET_HELP, add_overwrite_option
from gpsnet_d2.datasets.formats.graphs import SUFFIX, is_graph_file
from gpsnet_d2.datasets.sources import find_splits, load_dataset, read_checked
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import refuse_to_replace, replacing
from gpsnet_d2.graph.graph_file import (
    VOCABULARY_FILE,
    encode_graph,
    encode_vocabulary,
    read_vocabulary,
)
from gpsnet_d2.graph.relocation import relative_path
from gpsnet_d2.graph.scene_graph import SceneGraphDataset, vocabulary_of
from gpsnet_d2.graph.vocabulary import Vocabulary, joint_vocabulary

# Each output file, and what goes into it.
Outputs = dict[Path, SceneGraphDataset]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=DATASET_HELP)
    parser.add_argument(
        "output", type=Path, help="a .jsonl file; or a folder, for every split and vocabulary.json"
    )
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> None:
    to_one_file = args.output.suffix.lower() == SUFFIX
    folder = args.output.parent if to_one_file else args.output
    outputs = _read(args.dataset, args.output, to_one_file)
    for path in outputs:
        refuse_to_replace(path, args.overwrite)

    # A vocabulary.json governs every graph file in its folder, so it is ours to write only if
    # they are all ours.
    vocabulary_file = folder / VOCABULARY_FILE
    vocabulary = joint_vocabulary(dataset.vocabulary for dataset in outputs.values())
    notes = [note for dataset in outputs.values() for note in dataset.notes]
    writes_vocabulary = not to_one_file and not _has_other_graph_files(folder, outputs)
    if not writes_vocabulary:
        notes += _compare_with_folder(vocabulary_file, vocabulary, outputs)
    elif vocabulary_file.exists() and _holds(vocabulary_file, vocabulary):
        writes_vocabulary = False
    else:
        refuse_to_replace(vocabulary_file, args.overwrite)

    # No file takes its place until all have been written.
    with ExitStack() as stack:
        if writes_vocabulary:
            file = stack.enter_context(replacing(vocabulary_file))
            file.write(encode_vocabulary(vocabulary))
            file.flush()
        for path, dataset in outputs.items():
            file = stack.enter_context(replacing(path))
            for graph in dataset.graphs:
                file.write(encode_graph(replace(graph, file_name=relative_path(graph, folder))))
            file.flush()
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    for path, dataset in outputs.items():
        print(f"wrote {len(dataset.graphs)} images to {path}", file=sys.stderr)


def _read(source: str, output: Path, to_one_file: bool) -> Outputs:
    if to_one_file:
        outputs = {output: load_dataset(source)}
    elif output.is_file():
        raise GPSNetError(f"{output} is a file; the output must be a folder, or end in {SUFFIX}")
    else:
        readers = find_splits(source)
        # The training set comes first, so that its names get the first numbers.
        splits = sorted(readers, key=lambda split: split != "train")
        outputs = {output / f"{split}{SUFFIX}": read_checked(readers[split]) for split in splits}
    outputs = {path: dataset for path, dataset in outputs.items() if dataset.graphs}
    if not outputs:
        raise GPSNetError(f"{source}: there are no images")
    return outputs


def _has_other_graph_files(folder: Path, outputs: Outputs) -> bool:
    files = (path for path in folder.glob("*") if path.is_file() and path not in outputs)
    return any(is_graph_file(path) for path in files if not path.name.startswith("."))


def _holds(vocabulary_file: Path, vocabulary: Vocabulary) -> bool:
    try:
        return read_vocabulary(vocabulary_file) == vocabulary
    except GPSNetError:
        return False


def _compare_with_folder(
    vocabulary_file: Path, vocabulary: Vocabulary, outputs: Outputs
) -> list[str]:
    """Return notes on how the output will be read without its own vocabulary.json.

    Raises an error if the one that is in the folder would make the output unreadable.
    """
    graphs = [graph for dataset in outputs.values() for graph in dataset.graphs]
    if vocabulary_file.exists():
        in_force = read_vocabulary(vocabulary_file)
        missing = in_force.unknown(vocabulary_of(graphs, in_force))
        if missing:
            raise GPSNetError(
                f"{vocabulary_file} would apply to the output, but lacks {missing[0]!r}. "
                "It may serve other files, so it is kept; convert into a folder of its own"
            )
    else:
        in_force = vocabulary_of(graphs)
    is_declared = any(dataset.declared for dataset in outputs.values())
    if is_declared and vocabulary.difference(in_force):
        return [
            "the source's list of names is not kept, which changes their numbers and mR. "
            f"To get it as {VOCABULARY_FILE}, convert into a folder of its own"
        ]
    return []
