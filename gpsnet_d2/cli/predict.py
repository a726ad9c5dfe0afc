"""`gpsnet predict`: the scene graphs of images and videos, with their pictures and a report."""

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gpsnet_d2.cli.arguments import (
    DATASET_HELP,
    add_model_arguments,
    add_set_option,
    at_least,
    config_overrides,
)
from gpsnet_d2.datasets.sources import read_any_graphs
from gpsnet_d2.errors import GPSNetError, ImageError
from gpsnet_d2.files import RESOURCES
from gpsnet_d2.inference.jobs import Job, jobs_for_boxes, jobs_for_files
from gpsnet_d2.inference.output_folder import OutputFolder, refuse_earlier_results, tell
from gpsnet_d2.inference.processes import run_in_processes
from gpsnet_d2.inference.worker import Outcome, PredictOptions, Worker
from gpsnet_d2.media.earlier_output import GRAPH_FILE, files_written_in
from gpsnet_d2.media.sources import find_files
from gpsnet_d2.written import file_digest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="images, videos and folders"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    add_model_arguments(parser)
    parser.add_argument("--boxes", metavar="GRAPHS", help=f"relate its objects: {DATASET_HELP}")
    parser.add_argument(
        "--label-map", metavar="FILE", help="JSON: their label to ours, or to null; or `coco`"
    )
    parser.add_argument("--no-pictures", action="store_true", help="and no report.html")
    parser.add_argument(
        "--every",
        type=at_least(0.0),
        default=1.0,
        metavar="SECONDS",
        help="between the frames taken from a video; default: 1; 0 takes all",
    )
    parser.add_argument(
        "--processes", type=at_least(1), default=1, metavar="N", help="they share the GPUs, if any"
    )
    add_set_option(parser)
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue an interrupted run")
    earlier.add_argument("--overwrite", action="store_true", help="replace earlier results")


def run(args: argparse.Namespace) -> int:
    if bool(args.inputs) == bool(args.boxes):
        raise GPSNetError("give either images and folders, or --boxes, which names its own")
    if args.label_map and not args.boxes:
        raise GPSNetError("--label-map translates the labels of --boxes")
    options = PredictOptions(
        weights=args.weights,
        overrides=config_overrides(args),
        vocabulary=args.vocabulary,
        objects=args.objects,
        label_map=args.label_map,
        imports=args.imports,
        every=args.every,
        draws=not args.no_pictures,
    )
    if _is_under_torchrun():
        return _run_as_rank(args, options)

    jobs = _list_jobs(args)
    if args.processes > 1:
        return _write_results(args, jobs, run_in_processes(options, jobs, args.processes))
    worker = Worker(options)
    worker.check(jobs)
    return _write_results(args, jobs, worker.run(jobs))


def _is_under_torchrun() -> bool:
    # A cluster may set WORLD_SIZE for jobs that are not meant to share their work.
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _run_as_rank(args: argparse.Namespace, options: PredictOptions) -> int:
    from gpsnet_d2.inference import ranks  # it imports torch

    if args.processes > 1:
        raise GPSNetError("under torchrun, use its --nproc-per-node instead of --processes")
    with ranks.process_group():
        if not ranks.is_leader():
            ranks.follow(Worker(options, ranks.placement()))
            return 0
        jobs = _list_jobs(args)
        worker = Worker(options, ranks.placement())
        worker.check(jobs)
        return _write_results(args, jobs, ranks.lead(worker, jobs))


def _list_jobs(args: argparse.Namespace) -> list[Job]:
    """List the work. This comes before the model is loaded, so that a slip is refused at once."""
    if not (args.resume or args.overwrite):
        refuse_earlier_results(args.output, draws=not args.no_pictures)
    graph_file = args.output / GRAPH_FILE
    our_files = {os.path.realpath(path) for path in files_written_in(args.output)}
    if args.boxes:
        if graph_file.exists() and _holds(Path(args.boxes), graph_file):
            raise GPSNetError(f"{args.boxes} would be both the input and the output")
        jobs = jobs_for_boxes(list(read_any_graphs(args.boxes)))
        if not jobs:
            raise GPSNetError(f"{args.boxes} holds no images")
        for job in jobs:
            if job.path in our_files:
                raise GPSNetError(f"{job.path} would be both an input and an output")
        return jobs

    paths = find_files(args.inputs)
    jobs = jobs_for_files([path for path in paths if path not in our_files])
    if not jobs:
        raise GPSNetError(f"{paths[0]} would be both the input and an output")
    if len(jobs) < len(paths):  # as the shell's pictures/*.jpg finds them
        tell(f"note: {len(paths) - len(jobs)} files from earlier results were passed over")
    return jobs


def _holds(source: Path, graph_file: Path) -> bool:
    """Return whether `source` is the graph file, or its folder."""
    return source.exists() and (source.samefile(graph_file) or source.samefile(graph_file.parent))


def _write_results(
    args: argparse.Namespace, jobs: Sequence[Job], outcomes: Iterator[Outcome]
) -> int:
    """Write the outcomes, which are only made once this asks for them. Return the exit status."""
    draws = not args.no_pictures
    output = OutputFolder(args.output, _settings(args), draws=draws)
    failures = 0
    with output, closing(outcomes):  # type: ignore[type-var]
        if args.resume:
            output.resume(jobs)
        elif not args.overwrite:  # another run may have ended while our model was loading
            refuse_earlier_results(args.output, draws=draws)
        elif output.count:
            _refuse_missing_inputs(args.inputs)

        done = sum(len(job.done_frames) for job in jobs)
        total = None if any(job.is_video for job in jobs) else len(jobs)
        for outcome in tqdm(outcomes, total=total, initial=done, unit="graph", disable=None):
            if isinstance(outcome, ImageError):
                tell(f"error: {outcome}")
                failures += 1
                continue
            if outcome.note:
                tell(f"note: {outcome.note}")
            output.add(outcome)
        if not output.is_started:
            raise GPSNetError(f"no image could be used, so {args.output} is left as it was")

        unreadable = output.finish(jobs)
        for error in unreadable:
            tell(f"error: {error}")
        tell(f"{output.graph_file} holds {output.count} of {output.count + failures} graphs")
        if draws:
            tell(f"To browse them, open {output.report}")
    return 1 if failures or unreadable else 0


def _refuse_missing_inputs(inputs: Sequence[Path]) -> None:
    for path in inputs:
        if not path.exists():
            raise GPSNetError(f"{path} is missing, so the earlier results are kept")


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return all that decides the graphs, apart from the images. A file counts by its content."""
    settings = {"set": args.set}
    if args.every != 1:
        settings["every"] = args.every
    if args.objects is not None:
        settings["objects"] = args.objects
    sources = {
        "weights": args.weights or RESOURCES / "starter.pth",
        "boxes": args.boxes,
        "label_map": args.label_map,
        "vocabulary": args.vocabulary,
    }
    for name, source in sources.items():
        if source:
            settings[name] = file_digest(Path(source)) if Path(source).is_file() else str(source)
    return settings
