"""What the report holds of one image."""

from dataclasses import dataclass

import msgspec
import numpy as np
from PIL import Image

from gpsnet_d2.graph.highlights import confident_objects, distinct_rows, highlights
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.media.images import to_jpeg
from gpsnet_d2.visualization.styles import object_colours, object_names

LONG_SIDE = 800


@dataclass(frozen=True)
class Card:
    """One image of a report.

    Attributes:
        content: its size, objects and triplets, as the JSON that report.js reads.
        jpeg: a reduced copy of the image.
    """

    file_name: str
    content: bytes
    jpeg: bytes


def make_card(graph: SceneGraph, pixels: np.ndarray, *, all_confident: bool = False) -> Card:
    """Make the card of a graph and its (H, W, 3) RGB image. Threads may call this at once.

    Args:
        pixels: they may be a reduced copy, if the graph states its size.
        all_confident: the triplets have been chosen already, so show every one of them.
    """
    if all_confident or graph.relation_scores is None:
        shown = confident = graph
    else:
        shown = graph.select_relations(list(distinct_rows(graph)))
        confident = highlights(graph)
    confident_pairs = confident.pairs.tolist()
    confident_rows = confident.pairs.flatten().tolist()
    if not all_confident:
        confident_rows += confident_objects(graph)

    # Confident objects come first, so that they have the names and colours of the picture.
    rows = list(dict.fromkeys([*confident_rows, *shown.pairs.flatten().tolist()]))
    names = object_names(graph, rows)
    colours = object_colours(rows, shown.pairs)
    objects = [
        [graph.labels[row] or "?", names[row], colours[row], graph.boxes[row].round(1).tolist()]
        for row in rows
    ]

    numbers = {row: number for number, row in enumerate(rows)}
    triplets = []
    for row, (subject, object_) in enumerate(shown.pairs.tolist()):
        # The page filters by the score that it shows, so it gets no more digits than that.
        scores = shown.relation_scores
        score = None if scores is None else round(float(scores[row]), 2)
        is_confident = shown is confident or [subject, object_] in confident_pairs
        predicate = shown.predicates[row]
        triplets.append([numbers[subject], predicate, numbers[object_], score, is_confident])

    content = {
        "time": graph.time,
        "size": [graph.width or pixels.shape[1], graph.height or pixels.shape[0]],
        "objects": objects,
        "confidentObjects": len(set(confident_rows)),
        "triplets": triplets,
    }
    image = Image.fromarray(pixels)
    image.thumbnail((LONG_SIDE, LONG_SIDE), Image.Resampling.BILINEAR)
    jpeg = to_jpeg(image)
    return Card(graph.file_name, msgspec.json.encode(content, enc_hook=_plain_value), jpeg)


def _plain_value(value: np.generic) -> object:
    return value.item()
