"""An image in, its scene graph out. This needs no torch: a back end runs the model."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from gpsnet_d2.datasets.checks import require_boxes_fit, size_error
from gpsnet_d2.datasets.statistics import layout_size
from gpsnet_d2.errors import GPSNetError, ImageError
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.graph.vocabulary import UNKNOWN, Vocabulary
from gpsnet_d2.inference.backend import Backend, BackendOptions, GivenObjects, ModelInput, Placement
from gpsnet_d2.inference.given_objects import LabelMap, ObjectEncoder, read_label_map
from gpsnet_d2.inference.onnx_backend import OnnxBackend
from gpsnet_d2.inference.prediction import BLANK_IMAGE, Prediction, make_preview
from gpsnet_d2.inference.requests import Request, make_request, requests_in
from gpsnet_d2.inference.threads import in_batches, map_in_threads, read_ahead, thread_count
from gpsnet_d2.media.images import LoadedImage, first_page_note, image_size, load_image
from gpsnet_d2.media.sources import find_files, is_video_frame, load_source

ImageInput = str | os.PathLike[str] | bytes | np.ndarray | Image.Image | None


def open_backend(options: BackendOptions) -> Backend:
    """Load the model with the runtime that its file needs. Only that runtime is imported."""
    if str(options.weights).lower().endswith(".onnx"):
        return OnnxBackend(options)
    from gpsnet_d2.inference.torch_backend import TorchBackend

    return TorchBackend(options)


@dataclass
class PreparedImage:
    """A request that is ready for the model.

    Attributes:
        image: None if the model needs no pixels.
        size: the original image's width and height.
        model_input: what the back end's `prepare` returned.
    """

    source: SceneGraph
    image: LoadedImage | None
    size: tuple[int, int]
    objects: GivenObjects | None
    model_input: Any

    @property
    def note(self) -> str | None:
        """What the user should know about how the image was read."""
        if self.image and self.image.has_more_pages:
            return first_page_note(self.source.path)
        return None


class SceneGraphPredictor:
    """Predicts scene graphs with a checkpoint alone.

    Args:
        weights: the checkpoint; None for the starter model.
        overrides: config KEY, VALUE pairs, such as `["TEST.TAIL_TAU", 0.5]`.
        vocabulary: the object names and predicates to answer in, for a model that takes any:
            "everyday", "vrd", "vg150" or a vocabulary.json.
        objects: a list of names that replaces the vocabulary's object names.
        label_map: from another detector's labels to the model's, or to None for the model to
            choose: a dict, a JSON file, or "coco".
        features: also return `node_features` and `edge_features`.
        placement: this process's GPU and share of the cores, if several processes predict.

    Attributes:
        batch_size: the most images that the model takes at once.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        overrides: Sequence[Any] = (),
        vocabulary: str | Path | None = None,
        objects: Sequence[str] | None = None,
        *,
        label_map: LabelMap | str | Path | None = None,
        features: bool = False,
        placement: Placement | None = None,
    ) -> None:
        if isinstance(label_map, str | Path):
            label_map = read_label_map(label_map)
        placement = placement or Placement()
        options = BackendOptions(weights, overrides, vocabulary, objects, features, placement)
        self.backend = open_backend(options)
        self.batch_size = self.backend.batch_size
        self.threads = thread_count(placement.processes)
        self.object_encoder = ObjectEncoder(self.backend, label_map or {})

    @property
    def vocabulary(self) -> Vocabulary:
        """The object names and predicates that the model answers in."""
        return self.backend.vocabulary

    @property
    def model(self) -> Any:
        """The Detectron2 model, if torch runs it."""
        return self.backend.model  # type: ignore[attr-defined]

    @property
    def cfg(self) -> Any:
        """The model's config, if torch runs it."""
        return self.backend.cfg  # type: ignore[attr-defined]

    @overload
    def __call__(
        self,
        image: ImageInput,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        size: Any = None,
    ) -> Prediction: ...

    @overload
    def __call__(
        self,
        image: list[Any],
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        size: Any = None,
    ) -> list[Prediction]: ...

    def __call__(
        self,
        image: Any,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        size: Any = None,
    ) -> Prediction | list[Prediction]:
        """Predict the graph of one image, or of each in a list.

        Args:
            image: a path, an image file's bytes, an (H, W, 3) uint8 BGR array or a Pillow image;
                or None, for a model that sees only labels and boxes. With a list of these, the
                other arguments are lists too, and so is the result.
            boxes: (N, 4) x1, y1, x2, y2 in pixels, to relate instead of detecting.
            labels: the boxes' class names. The model labels those without one.
            scores: (N,) another detector's confidence in them.
            size: the image's (width, height), for a model that does not open it.
        """
        if not isinstance(image, list | tuple):
            request = make_request(image, boxes, labels, scores, size)
            return self._with_previews([self._prepare_with_preview(request)])[0]
        columns = []
        lists = {"boxes": boxes, "labels": labels, "scores": scores, "size": size}
        for name, values in lists.items():
            if values is not None and len(values) != len(image):
                raise GPSNetError(f"{name} needs an entry for each of the {len(image)} images")
            columns.append([None] * len(image) if values is None else values)
        requests = (make_request(*arguments) for arguments in zip(image, *columns, strict=True))
        return list(self._run(requests))

    def stream(self, *inputs: str | Path, every: float = 1.0) -> Iterator[Prediction]:
        """Yield the graphs of images and folders, and one for `every` seconds of a video."""
        if not 0 <= every < math.inf:
            raise GPSNetError(f"every must be 0 or more seconds, not {every}")
        paths = find_files(inputs)
        requests = (request for path in paths for request in requests_in(path, every))
        return self._run(read_ahead(requests))

    def prepare(self, request: Request) -> PreparedImage:
        """Decode and check one image, and make the model's input. Threads may call this."""
        self.require_input(has_objects=request.has_objects)
        source = request.source
        image = self.load(request) if self.backend.needs_pixels else None
        size = image.size if image else _size_without_pixels(request)
        size_mismatch = size_error(source, size)
        if size_mismatch:
            raise ImageError(f"{source.place or source.file_name}: {size_mismatch}")

        objects = None
        if request.has_objects:
            if not request.is_checked:
                # The extent of boxes that are fractions would pass for a tiny image.
                require_boxes_fit(source, size if image or max(size) > 2 else (3, 3))
            objects = self.object_encoder.encode(source)
        model_input = ModelInput(source.path, image.pixels if image else None, size, objects)
        return PreparedImage(source, image, size, objects, self.backend.prepare(model_input))

    def predict(self, batch: Sequence[PreparedImage]) -> list[Prediction]:
        """Run the model on up to `batch_size` prepared images."""
        outputs = self.backend.predict([prepared.model_input for prepared in batch])
        return [
            self._to_prediction(prepared, output)
            for prepared, output in zip(batch, outputs, strict=True)
        ]

    def require_input(self, *, has_objects: bool) -> None:
        """Raise an error unless the model can work with, or without, given objects."""
        if has_objects and not self.backend.takes_boxes:
            raise GPSNetError("this model detects its own objects, and takes no given boxes")
        if not has_objects and not self.backend.needs_pixels:
            raise GPSNetError("this model sees no pixels and cannot detect; give it labelled boxes")

    def load(self, request: Request) -> LoadedImage:
        """Decode a request's image, at no more than the size that the model needs."""
        short_side = self.backend.short_side
        if isinstance(request.content, np.ndarray):
            return LoadedImage.of(request.content)
        if request.content is not None:
            return load_image(request.content, short_side=short_side)
        if not request.has_file:
            raise GPSNetError("this model looks at the image, so the image cannot be None")
        return load_source(request.source, short_side)

    def _run(self, requests: Iterable[Request]) -> Iterator[Prediction]:
        ahead = self.threads + self.batch_size
        prepared = map_in_threads(self._prepare_with_preview, requests, self.threads, ahead)
        for batch in in_batches(prepared, self.batch_size):
            yield from self._with_previews(batch)

    def _prepare_with_preview(self, request: Request) -> tuple[PreparedImage, bytes]:
        """Prepare an image, and keep a preview of it if `Prediction.draw` cannot read it again."""
        prepared = self.prepare(request)
        if request.content is not None:
            return prepared, make_preview((prepared.image or self.load(request)).pixels)
        if not request.has_file or not Path(request.source.path).is_file():
            return prepared, make_preview(BLANK_IMAGE)
        return prepared, b""

    def _with_previews(self, batch: list[tuple[PreparedImage, bytes]]) -> list[Prediction]:
        predictions = self.predict([prepared for prepared, _ in batch])
        for prediction, (prepared, preview) in zip(predictions, batch, strict=True):
            prediction.preview = preview
            if prepared.note:
                warnings.warn(prepared.note, stacklevel=3)
        return predictions

    def _to_prediction(self, prepared: PreparedImage, output: ModelOutput) -> Prediction:
        graph = Prediction.of(output.to_graph(self.vocabulary, prepared.source, prepared.size))
        if prepared.objects is not None:
            _restore_given_values(graph, prepared.source, prepared.objects)
        graph.node_features = output.node_features
        graph.edge_features = output.edge_features

        object_concepts = self.backend.object_concepts
        if object_concepts:
            graph.object_concepts = [object_concepts.get(str(name), ()) for name in graph.labels]
        predicate_concepts = self.backend.predicate_concepts
        if predicate_concepts:
            graph.relation_concepts = [predicate_concepts[name] for name in graph.predicates]
        return graph


def _size_without_pixels(request: Request) -> tuple[int, int]:
    """Return the stated size, or else the image's, or else the extent of the boxes."""
    source, content = request.source, request.content
    if isinstance(content, np.ndarray):
        return LoadedImage.of(content).size
    if source.width and source.height:
        return source.width, source.height
    if content is not None:
        return image_size(content)
    path = source.path if request.has_file else ""
    if Path(path).is_file() and is_video_frame(source):
        return load_source(source).size
    width, height = layout_size(path, source.boxes, source.ignore_exif)
    return source.width or width, source.height or height


def _restore_given_values(graph: Prediction, source: SceneGraph, objects: GivenObjects) -> None:
    """Put back what the user gave, in place of the model's float32 copies."""
    graph.boxes = source.boxes
    graph.object_extras = source.object_extras
    graph.segmentations = source.segmentations or graph.segmentations
    if objects.scores is not None and graph.object_scores is not None:
        has_no_score = np.isnan(objects.scores)
        graph.object_scores = np.where(has_no_score, graph.object_scores, objects.scores)
    is_new_name = objects.has_fine_label & (objects.classes == UNKNOWN)
    graph.labels = [
        given if is_new else predicted
        for given, predicted, is_new in zip(objects.labels, graph.labels, is_new_name, strict=True)
    ]
