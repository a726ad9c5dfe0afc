"""What `SceneGraphPredictor` returns."""

import io
import json
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from PIL import Image

from gpsnet_d2.graph.graph_file import encode_graph
from gpsnet_d2.graph.highlights import MAX_TRIPLETS, highlights
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.media.images import to_jpeg
from gpsnet_d2.media.sources import pixels_of
from gpsnet_d2.visualization.picture import LONG_SIDE, draw_graph

# Drawing stretches this to the graph's size, when there is no image.
BLANK_IMAGE = np.full((1, 1, 3), 245, np.uint8)


@dataclass(slots=True, eq=False, repr=False)
class Prediction(SceneGraph):
    """A scene graph that can draw itself, as it does in a notebook.

    Attributes:
        node_features: (N, D) each object in its context, if features were asked for.
        edge_features: (E, F) what the predicate classifier read for each relation.
        preview: a small JPEG of an image that did not come from an image file.
    """

    node_features: np.ndarray | None = None
    edge_features: np.ndarray | None = None
    preview: bytes = field(default=b"", repr=False)

    _PER_RELATION = (*SceneGraph._PER_RELATION, "edge_features")

    @classmethod
    def of(cls, graph: SceneGraph) -> "Prediction":
        return cls(**{item.name: getattr(graph, item.name) for item in fields(SceneGraph)})

    def highlights(self, limit: int = MAX_TRIPLETS) -> "Prediction":
        """Return the graph with only its confident triplets, and without near-duplicates."""
        return highlights(self, limit)

    def to_dict(self) -> dict[str, Any]:
        """Return this graph's line of a graph file, as plain JSON values."""
        return json.loads(encode_graph(self))

    def draw(self) -> Image.Image:
        """Draw the confident triplets on the image, beside their graph."""
        if self.preview:
            return draw_graph(np.array(Image.open(io.BytesIO(self.preview))), self)
        return draw_graph(pixels_of(self, LONG_SIDE), self)

    def _repr_jpeg_(self) -> bytes:
        return to_jpeg(self.draw())

    def __repr__(self) -> str:
        return f"<{self.file_name}: {len(self.boxes)} objects, {len(self.pairs)} relations>"


def make_preview(pixels: np.ndarray) -> bytes:
    """Return a small JPEG of (H, W, 3) RGB, which stays as it is if the caller reuses the array."""
    step = max(max(pixels.shape[:2]) // LONG_SIDE, 1)
    return to_jpeg(Image.fromarray(pixels[::step, ::step]))
