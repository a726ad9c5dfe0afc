"""Finding what is wrong with graphs before it costs a training run or gives a wrong result.

`gpsnet check`, training, `gpsnet predict --boxes` and the Python predictor all use these checks.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.image_key import ImageKey
from gpsnet_d2.graph.masks import PanopticSegment, mask_errors
from gpsnet_d2.graph.problems import SHOWN_ERRORS, Problems, errors_in
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import UNKNOWN, Vocabulary
from gpsnet_d2.media.images import image_size, read_image

Size = tuple[int, int]  # width, height

# Boxes may pass the border by this share of a side before their order or scale is doubted.
OVERSHOOT = 0.1
# One odd image is an annotator's slip. This share of them is a wrong convention.
WIDESPREAD = 0.05
# Boxes that all end before this are fractions, which a detector may let pass 1 by a little.
LARGEST_FRACTION = 1.5


def _name_errors(graph: SceneGraph, vocabulary: Vocabulary) -> Iterator[str]:
    for label in dict.fromkeys(graph.labels):
        if not label:
            yield f"object {graph.labels.index(label)} has no label"
        elif vocabulary.object_index[label] == UNKNOWN:
            yield f"the label {label!r} is not in the vocabulary"
    for predicate in dict.fromkeys(graph.predicates):
        if not predicate:
            yield f"relation {graph.predicates.index(predicate)} has no predicate"
        elif vocabulary.predicate_index[predicate] == UNKNOWN:
            yield f"the predicate {predicate!r} is not in the vocabulary"


def check_repeated_images(graphs: Sequence[SceneGraph], problems: Problems) -> None:
    """Report an image that is listed twice, and an id that two images share."""
    first_places: dict[ImageKey, str] = {}
    for graph in graphs:
        key = graph.key
        if key.image_id is not None:
            key = key._replace(path="")
        if key in first_places:
            name = key.path or f"image_id {key.image_id}"
            problems.error(graph.place, f"{name} is listed twice; first at {first_places[key]}")
        else:
            first_places[key] = graph.place


def check_records(dataset: SceneGraphDataset, problems: Problems) -> None:
    """Check all that can be checked in a data set without its images."""
    graphs = [*dataset.graphs, *dataset.without_relations]
    num_inverted = 0
    for graph in graphs:
        errors = list(errors_in(graph))
        if any("inverted" in error for error in errors):
            num_inverted += 1
        errors += _name_errors(graph, dataset.vocabulary)
        if graph.segmentations:
            errors += mask_errors(graph.segmentations, graph.width, graph.height)
        problems.add_errors(graph.place, errors)
    check_repeated_images(graphs, problems)
    if num_inverted > WIDESPREAD * len(graphs):
        problems.errors.insert(
            0,
            f"{num_inverted} of {len(graphs)} images have inverted boxes. Are they "
            "x, y, width, height, or in another order? They must be x1, y1, x2, y2.",
        )


def _real_size(graph: SceneGraph, decode: bool) -> Size | GPSNetError:
    try:
        if decode:
            height, width = read_image(graph.path, ignore_exif=graph.ignore_exif).shape[:2]
            return width, height
        return image_size(graph.path, ignore_exif=graph.ignore_exif)
    except GPSNetError as error:
        return error


def _real_sizes(graphs: Sequence[SceneGraph], decode: bool) -> list[Size | GPSNetError]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_real_size, decode=decode), graphs))


def size_error(graph: SceneGraph, size: Size) -> str | None:
    """Describe the error if the graph states another width and height than its image has."""
    width, height = size
    if graph.width in (None, width) and graph.height in (None, height):
        return None
    error = (
        f"the size is given as {graph.width} x {graph.height}, "
        f"but {graph.path} is {width} x {height}"
    )
    if (graph.width, graph.height) == (height, width) and not graph.ignore_exif:
        error += '; if the boxes ignore its EXIF rotation, add "ignore_exif": true beside the size'
    return error


def _check_against_sizes(
    graphs: Sequence[SceneGraph], sizes: Sequence[Size | GPSNetError], problems: Problems
) -> None:
    """Check stated sizes, masks and boxes. An error stands for an image that cannot be read."""
    known_sizes: list[Size | None] = []
    for graph, size in zip(graphs, sizes, strict=True):
        if isinstance(size, GPSNetError):
            known_sizes.append(None)
            continue
        error = size_error(graph, size)
        # The boxes are then held to the stated size, so that one mistake is reported once.
        known_sizes.append(None if error else size)
        if error:
            problems.error(graph.place, error)
        elif graph.segmentations and not (graph.width and graph.height):
            # Only their size could not be checked without the image.
            reported = set(mask_errors(graph.segmentations, None, None))
            for error in mask_errors(graph.segmentations, *size):
                if error not in reported:
                    problems.error(graph.place, error)
    check_boxes(graphs, problems, known_sizes)


def _panoptic_file_error(graph: SceneGraph) -> str | None:
    """Describe the error if the graph's masks are in a PNG that is missing or of another size."""
    segment = graph.segmentations[0] if graph.segmentations else None
    if not isinstance(segment, PanopticSegment):
        return None
    try:
        width, height = image_size(segment.path, ignore_exif=True)
    except GPSNetError as error:
        return str(error)
    if (width, height) != (graph.width, graph.height):
        return f"{segment.path} is {width} x {height}, not {graph.width} x {graph.height}"
    return None


def check_images(graphs: Sequence[SceneGraph], problems: Problems, *, decode: bool) -> None:
    """Check that each image opens, has its stated size, and fits its boxes.

    Args:
        decode: read every pixel, which finds truncated files; otherwise only the headers.
    """
    sizes = _real_sizes(graphs, decode)
    if len(graphs) > SHOWN_ERRORS and not any(Path(graph.path).exists() for graph in graphs):
        problems.error(graphs[0].place, f"{sizes[0]}, and so are all {len(graphs)}")
    else:
        for graph, size in zip(graphs, sizes, strict=True):
            if isinstance(size, GPSNetError):
                problems.error(graph.place, size)
    for graph in graphs:
        error = _panoptic_file_error(graph)
        if error:
            problems.error(graph.place, error)
    _check_against_sizes(graphs, sizes, problems)


def check_given_boxes(graphs: Sequence[SceneGraph], problems: Problems) -> None:
    """Check a file of given boxes as `check_images` does, but pass over unreadable images."""
    _check_against_sizes(graphs, _real_sizes(graphs, decode=False), problems)


def require_boxes_fit(graph: SceneGraph, size: Size) -> None:
    """Raise the errors that `gpsnet check` gives for this one graph on an image of this size."""
    if not graph.place:
        graph = replace(graph, place=graph.file_name)
    problems = Problems()
    problems.add_errors(graph.place, errors_in(graph))
    if not problems.errors:
        _check_against_sizes([graph], [size], problems)
    problems.raise_errors()


def _overshoot(boxes: np.ndarray, width: float, height: float) -> str | None:
    """Describe how (N, 4) boxes reach far past the border, or return None if they do not."""
    left, top = boxes[:, :2].min(axis=0)
    right, bottom = boxes[:, 2:].max(axis=0)
    image = f"in a {width} x {height} image"
    if right > (1 + OVERSHOOT) * width or bottom > (1 + OVERSHOOT) * height:
        if right <= height + 1 and bottom <= width + 1:
            cause = "they would fit as y1, x1, y2, x2, but must be x1, y1, x2, y2"
        else:
            cause = "are they for an image of another size?"
        return f"boxes reach ({right:g}, {bottom:g}) {image}; {cause}"
    if left < -OVERSHOOT * width or top < -OVERSHOOT * height:
        return f"boxes start at ({left:g}, {top:g}) {image}; (0, 0) must be its top left corner"
    return None


def check_boxes(
    graphs: Sequence[SceneGraph], problems: Problems, sizes: Sequence[Size | None] | None = None
) -> None:
    """Check that boxes are pixels, in the right order. Without `sizes`, stated ones are used."""
    suspects = []
    num_with_boxes = 0
    for graph, size in zip(graphs, sizes or [None] * len(graphs), strict=True):
        if not len(graph.boxes):
            continue
        num_with_boxes += 1
        width, height = size or (graph.width or np.inf, graph.height or np.inf)
        overshoot = _overshoot(graph.boxes, width, height)
        if graph.boxes.max() <= LARGEST_FRACTION and max(width, height) > 2:
            problems.error(graph.place, "the boxes look normalised to 0..1; they must be pixels")
        elif overshoot:
            suspects.append((graph.place, overshoot))
        is_empty = (graph.boxes[:, 2:] == graph.boxes[:, :2]).any(axis=1)
        if is_empty.any():
            problems.warn(graph.place, f"object {is_empty.argmax()} has no area; training skips it")
    report = problems.error if len(suspects) > WIDESPREAD * num_with_boxes else problems.warn
    for place, cause in suspects:
        report(place, cause)
