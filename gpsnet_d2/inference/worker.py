"""One process's part of `gpsnet predict`: it decodes, predicts and draws, all at the same time."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from gpsnet_d2.datasets.checks import check_boxes, check_given_boxes
from gpsnet_d2.errors import ImageError
from gpsnet_d2.graph.graph_file import encode_graph
from gpsnet_d2.graph.problems import SHOWN_ERRORS, Problems
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.inference.backend import Placement
from gpsnet_d2.inference.jobs import Job
from gpsnet_d2.inference.prediction import BLANK_IMAGE
from gpsnet_d2.inference.predictor import PreparedImage, SceneGraphPredictor
from gpsnet_d2.inference.requests import Request, requests_in
from gpsnet_d2.inference.threads import in_batches, map_in_threads, read_ahead
from gpsnet_d2.media.earlier_output import picture_name
from gpsnet_d2.media.images import LoadedImage
from gpsnet_d2.media.sources import is_video_frame, pixels_of
from gpsnet_d2.user_modules import import_user_modules
from gpsnet_d2.visualization.cards import LONG_SIDE, Card, make_card
from gpsnet_d2.visualization.picture import draw_picture

# A picture that is drawn on fewer pixels than this looks blurred.
MIN_SHORT_SIDE = 400


@dataclass(frozen=True)
class PredictOptions:
    """The options of `gpsnet predict` that each of its processes needs."""

    weights: str | None = None
    overrides: Sequence[str] = ()
    vocabulary: str | None = None
    objects: Sequence[str] | None = None
    label_map: str | None = None
    imports: Sequence[str] = ()
    every: float = 1.0
    draws: bool = True


@dataclass
class Result:
    """All that is written for one graph.

    Attributes:
        stamp: its job's.
        line: its line of the graph file.
        picture: a JPEG; empty without pictures.
        card: its entry in the report; None without pictures.
    """

    stamp: str
    frame: int | None
    line: bytes
    picture_name: str
    picture: bytes = b""
    card: Card | None = None
    note: str | None = None


# An image that cannot be used travels through the stages as its error, and so keeps its place.
Outcome = Result | ImageError


@dataclass
class _Progress:
    """One image on its way through the stages."""

    stamp: str
    request: Request | None
    prepared: PreparedImage | None = None
    pixels: np.ndarray | None = None
    note: str | None = None
    graph: SceneGraph | None = None


class Worker:
    """Turns jobs into results. The model runs in the caller's thread, and all else beside it."""

    def __init__(self, options: PredictOptions, placement: Placement | None = None) -> None:
        import_user_modules(options.imports)
        self.options = options
        self.predictor = SceneGraphPredictor(
            options.weights,
            options.overrides,
            options.vocabulary,
            options.objects,
            label_map=options.label_map,
            placement=placement,
        )

    def check(self, jobs: Sequence[Job], *, warns: bool = True) -> None:
        """Before any work, raise one error for all the given boxes and labels that are wrong."""
        given = [job.given for job in jobs if job.given is not None]
        self.predictor.require_input(has_objects=bool(given))
        problems = Problems()
        for source in given:
            problems.add_errors(source.place, self.predictor.object_encoder.errors_in(source))
        opens_images = self.predictor.backend.needs_pixels or self.options.draws
        if opens_images or not all(source.width and source.height for source in given):
            check_given_boxes(given, problems)
        else:
            check_boxes(given, problems)
        problems.raise_errors()
        if warns:
            for warning in problems.warnings[:SHOWN_ERRORS]:
                print(f"warning: {warning}", file=sys.stderr)

    def run(self, jobs: Sequence[Job], share: int = 0, shares: int = 1) -> Iterator[Outcome]:
        """Yield the outcomes of one of `shares` equal parts of the jobs, in their order."""
        threads = self.predictor.threads
        ahead = threads + self.predictor.batch_size
        requested = read_ahead(self._requests(jobs, share, shares))
        prepared = map_in_threads(self._prepare, requested, threads, ahead)
        predicted = self._predict(prepared)
        yield from map_in_threads(self._finish, predicted, threads, ahead)

    def _requests(
        self, jobs: Sequence[Job], share: int, shares: int
    ) -> Iterator[_Progress | ImageError]:
        # With too few videos to go round, every process decodes each one, and takes some frames.
        splits_videos = sum(job.is_video for job in jobs) < shares
        # Videos and images take their turns apart, so that no process gets all the videos.
        turns = {True: 0, False: 0}
        for job in jobs:
            if job.is_done:
                continue
            turn = turns[job.is_video]
            turns[job.is_video] += 1
            is_ours = turn % shares == share
            is_split = job.is_video and splits_videos
            if not (is_ours or is_split):
                continue
            try:
                for number, request in enumerate(self._requests_of(job), turn):
                    if not is_split or number % shares == share:
                        yield _Progress(job.stamp, request)
            except ImageError as error:
                if is_ours:
                    yield error

    def _requests_of(self, job: Job) -> Iterator[Request]:
        try:
            job.path.encode()
        except UnicodeEncodeError:  # a graph file could not hold it
            raise ImageError(f"the name {job.path!a} is not UTF-8; rename the file") from None
        if job.given is None:
            for request in requests_in(job.path, self.options.every):
                if request.source.frame not in job.done_frames:
                    yield request
            return
        request = Request(job.given, has_objects=True, is_checked=True)
        # Frames are decoded here, in one thread, because a video is only read forwards.
        if self._opens_file(job.given) and is_video_frame(job.given):
            request.content = pixels_of(job.given)
        yield request

    def _opens_file(self, source: SceneGraph) -> bool:
        if self.predictor.backend.needs_pixels:
            return True
        return self.options.draws and Path(source.path).is_file()

    def _prepare(self, item: _Progress | ImageError) -> _Progress | ImageError:
        if isinstance(item, ImageError):
            return item
        request = item.request
        assert request is not None
        try:
            prepared = self.predictor.prepare(request)
            if self.options.draws:
                item.pixels = _reduced(self._pixels_to_draw_on(request, prepared.image))
        except ImageError as error:
            return error
        item.note = prepared.note
        item.prepared = prepared
        # The full-size pixels are let go, as several images wait between two stages.
        item.request = None
        prepared.image = None
        return item

    def _pixels_to_draw_on(self, request: Request, image: LoadedImage | None) -> np.ndarray:
        """Return the model's pixels, unless it needed none or only a few."""
        if image and min(image.pixels.shape[:2]) >= min(*image.size, MIN_SHORT_SIDE):
            return image.pixels
        if isinstance(request.content, np.ndarray):
            return request.content
        return pixels_or_blank(request.source)

    def _predict(self, items: Iterable[_Progress | ImageError]) -> Iterator[_Progress | ImageError]:
        for batch in in_batches(items, self.predictor.batch_size):
            usable = [item for item in batch if isinstance(item, _Progress)]
            inputs = [item.prepared for item in usable if item.prepared]
            graphs = self.predictor.predict(inputs) if inputs else []
            for item, graph in zip(usable, graphs, strict=True):
                item.graph = graph
                item.prepared = None
            yield from batch

    def _finish(self, item: _Progress | ImageError) -> Outcome:
        if isinstance(item, ImageError):
            return item
        graph = item.graph
        assert graph is not None
        result = Result(item.stamp, graph.frame, encode_graph(graph), picture_name(graph))
        result.note = item.note
        if item.pixels is not None:
            result.picture = draw_picture(item.pixels, graph)
            result.card = make_card(graph, item.pixels)
        return result


def pixels_or_blank(graph: SceneGraph) -> np.ndarray:
    """Return the pixels to draw a graph on. Boxes may be related without any image on the disk."""
    return pixels_of(graph, MIN_SHORT_SIDE) if Path(graph.path).is_file() else BLANK_IMAGE


def _reduced(pixels: np.ndarray) -> np.ndarray:
    factor = max(pixels.shape[:2]) // LONG_SIDE
    return np.asarray(Image.fromarray(pixels).reduce(factor)) if factor > 1 else pixels
