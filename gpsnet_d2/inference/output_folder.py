"""The output folder of `gpsnet predict`. It removes or replaces only what the command wrote."""

import json
import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gpsnet_d2.errors import GPSNetError, ImageError
from gpsnet_d2.files import naming_errors, read_json
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.inference.graph_log import GraphLog, Line
from gpsnet_d2.inference.jobs import Job
from gpsnet_d2.inference.threads import map_in_threads, thread_count
from gpsnet_d2.inference.worker import Result, pixels_or_blank
from gpsnet_d2.locks import output_lock
from gpsnet_d2.media.earlier_output import (
    GRAPH_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    picture_name,
    unrecorded_results,
)
from gpsnet_d2.media.sources import is_video_frame
from gpsnet_d2.visualization.cards import Card, make_card
from gpsnet_d2.visualization.picture import draw_picture
from gpsnet_d2.visualization.report import MAX_IMAGES, ReportWriter
from gpsnet_d2.written import WrittenFiles


def tell(message: str) -> None:
    """Print a line on standard error, above the progress bar."""
    tqdm.write(message, file=sys.stderr)


def refuse_earlier_results(folder: Path, *, draws: bool) -> None:
    """Raise an error if the folder holds any of the files that a run would write."""
    names = (GRAPH_FILE, SETTINGS_FILE, REPORT_FILE) if draws else (GRAPH_FILE, SETTINGS_FILE)
    for name in names:
        if (folder / name).exists():
            raise GPSNetError(
                f"{folder / name} exists; pass --resume or --overwrite, or choose another folder"
            )


class OutputFolder:
    """Holds the folder in a `with` block. Earlier results stay until the first new one arrives.

    Args:
        settings: all that decides the graphs, as JSON values. A resumed run must have the same.
        draws: whether the run makes pictures and a report.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], *, draws: bool) -> None:
        self.folder = folder
        self.graph_file = folder / GRAPH_FILE
        self.report = folder / REPORT_FILE
        self._settings_file = folder / SETTINGS_FILE
        self._settings = settings
        self._draws = draws
        self.is_started = False
        # Cards wait in a file until the order of the lines is known. These are their offsets.
        self._card_offsets: dict[Line, int] = {}

    def __enter__(self) -> "OutputFolder":
        with ExitStack() as stack:
            stack.enter_context(output_lock(self.folder))
            self._cards = stack.enter_context(tempfile.TemporaryFile(dir=self.folder))
            self._written = WrittenFiles(self.graph_file)
            self._unrecorded = unrecorded_results(self.folder)
            self._log = GraphLog(self.graph_file, is_unrecorded=bool(self._unrecorded))
            outputs = [self._settings_file, self.report] if self._draws else [self._settings_file]
            for path in outputs:
                if path not in self._unrecorded:
                    self._written.require_writable(path)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def count(self) -> int:
        """The number of graphs in the graph file."""
        return len(self._log.lines)

    def resume(self, jobs: Sequence[Job]) -> None:
        """Mark the work that is done, and drop the graphs of the inputs that have changed."""
        if not self._log.lines:
            return
        if read_json(self._settings_file, dict) != self._settings:
            raise GPSNetError(f"{self.graph_file} was made with other weights, boxes or settings")
        job_of_stamp = {job.stamp: job for job in jobs}
        inputs = {job.path for job in jobs}
        kept_lines = []
        kept_files = [self._settings_file]
        for line, graph in self._log.graphs():
            if line.stamp in job_of_stamp:
                job_of_stamp[line.stamp].done_frames.add(line.frame)
            elif graph.path in inputs and Path(graph.path).exists():
                continue
            kept_lines.append(line)
            kept_files.append(self.folder / picture_name(graph))

        dropped = self.count - len(kept_lines)
        if dropped:
            tell(f"note: {dropped} graphs are made again, as their inputs may have changed")
        else:
            kept_files.append(self.report)
        self._start(kept_lines, kept_files)

    def add(self, result: Result) -> None:
        """Write one graph and its picture. The first one replaces the earlier results."""
        if not self.is_started:
            self._start([], [])
        if result.picture:
            self._write_picture(result.picture_name, result.picture)
        line = self._log.append(result.line, result.stamp, result.frame)
        if result.card is not None and len(self._card_offsets) < MAX_IMAGES:
            with naming_errors(self.report):
                self._card_offsets[line] = self._cards.tell()
                pickle.dump(result.card, self._cards)

    def finish(self, jobs: Sequence[Job]) -> list[ImageError]:
        """Put the graphs in the jobs' order and write the report. Return its unreadable images."""
        place_of_stamp = {job.stamp: place for place, job in enumerate(jobs)}

        def order(line: Line) -> tuple[int, int]:
            if line.stamp not in place_of_stamp:  # an earlier run had other inputs
                return -1, 0
            return place_of_stamp[line.stamp], line.frame or 0

        ordered = sorted(self._log.lines, key=order)
        if ordered != self._log.lines:
            self._log.keep_only(ordered)
        errors = self._write_report() if self._draws else []
        self._written.compact()
        return errors

    def _start(self, kept_lines: list[Line], kept_files: list[Path]) -> None:
        self._log.keep_only(kept_lines)
        for path in self._unrecorded:
            self._written.add(path)
        changed = self._written.remove(keep=kept_files)
        if self.report not in kept_files and self.report not in changed:
            changed += WrittenFiles(self.report).remove()
        for path in changed:
            tell(f"note: {path} has been changed since it was written, so it is kept")
        self._written.write(self._settings_file, json.dumps(self._settings).encode())
        self.is_started = True

    def _write_picture(self, name: str, jpeg: bytes) -> None:
        if self._written.may_write(self.folder / name):
            self._written.write(self.folder / name, jpeg)
        else:
            tell(f"note: no new picture is saved as {self.folder / name}, which is your file")

    def _write_report(self) -> list[ImageError]:
        errors = []
        threads = thread_count()
        self._written.require_writable(self.report)
        with ReportWriter(self.report) as report:
            for item in map_in_threads(self._illustrate, self._report_items(), threads, threads):
                if isinstance(item, ImageError):
                    errors.append(item)
                    continue
                card, name, picture = item
                report.add(card)
                if picture:
                    self._write_picture(name, picture)
        self._written.add(self.report)
        return errors

    def _report_items(self) -> Iterator[Card | ImageError | tuple[SceneGraph, np.ndarray | None]]:
        """Yield each line's card if this run made it, or else its graph to make one from."""
        for number, (line, graph) in enumerate(self._log.graphs()):
            if line in self._card_offsets:
                self._cards.seek(self._card_offsets[line])
                yield pickle.load(self._cards)
            elif number >= MAX_IMAGES:  # the report only counts these
                yield Card(graph.file_name, b"", b"")
            else:
                try:  # a video is only read forwards, so its frames are not left to the threads
                    yield graph, pixels_or_blank(graph) if is_video_frame(graph) else None
                except ImageError as error:
                    yield error

    def _illustrate(
        self, item: Card | ImageError | tuple[SceneGraph, np.ndarray | None]
    ) -> tuple[Card, str, bytes] | ImageError:
        """Return a card, and the name and content of its picture if that is still to be saved."""
        if isinstance(item, ImageError):
            return item
        if isinstance(item, Card):
            return item, "", b""
        graph, pixels = item
        try:
            pixels = pixels_or_blank(graph) if pixels is None else pixels
        except ImageError as error:
            return error
        name = picture_name(graph)
        picture = b"" if (self.folder / name).exists() else draw_picture(pixels, graph)
        return make_card(graph, pixels), name, picture
