"""What the predictor asks of a model, in NumPy terms. Each runtime implements `Backend`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.vocabulary import UNKNOWN, Vocabulary
from gpsnet_d2.tasks import Task


@dataclass(frozen=True)
class Placement:
    """A process's part of its machine.

    Attributes:
        gpu: the GPU to use, modulo their count; None leaves the choice to the config.
        processes: how many processes share the cores.
    """

    gpu: int | None = None
    processes: int = 1


@dataclass(frozen=True)
class BackendOptions:
    """The arguments of `SceneGraphPredictor`. A back end refuses those that it cannot honour."""

    weights: str | Path | None = None
    overrides: Sequence[Any] = ()
    vocabulary: str | Path | None = None
    objects: Sequence[str] | None = None
    features: bool = False
    placement: Placement = Placement()


@dataclass
class GivenObjects:
    """Objects that take the place of the model's own detections.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2 in the original image's pixels.
        labels: N names, after the label map; None where the model is to choose.
        classes: (N,) the labels' places in the vocabulary, or UNKNOWN.
        concepts: (N,) their places in the back end's `coarse_labels`, or UNKNOWN.
        scores: (N,) with NaN for an object without one; None if none has one.
    """

    boxes: np.ndarray
    labels: list[str | None]
    classes: np.ndarray
    concepts: np.ndarray
    scores: np.ndarray | None

    @property
    def has_fine_label(self) -> np.ndarray:
        """(N,) whether each label is final, and so is neither missing nor a coarse one."""
        has_label = np.array([label is not None for label in self.labels], bool)
        return has_label & (self.concepts == UNKNOWN)


@dataclass
class ModelInput:
    """One image for the model.

    Attributes:
        name: for error messages.
        pixels: (H, W, 3) uint8 RGB, perhaps a view with negative strides. They may be smaller than
            `size`, but are never reduced below `short_side`. None unless `needs_pixels`.
        size: the original image's width and height, in which all boxes are given and returned.
    """

    name: str
    pixels: np.ndarray | None
    size: tuple[int, int]
    objects: GivenObjects | None = None

    @property
    def task(self) -> Task:
        if self.objects is None:
            return Task.SGDET
        return Task.PREDCLS if self.objects.has_fine_label.all() else Task.SGCLS


class Backend(ABC):
    """A loaded model. A subclass sets `vocabulary`, and those other attributes that differ.

    Attributes:
        vocabulary: the names of the classes and predicates in the model's outputs.
        object_concepts, predicate_concepts: the coarser names of each, if the model has them.
        coarse_labels: the coarser names that a given box may have.
        takes_any_label: whether a given box may also have a name outside the vocabulary.
        takes_boxes: whether the model can relate given objects.
        needs_pixels: False for a model that sees only labels and boxes.
        short_side: a large JPEG may be decoded down to this; None needs every pixel.
        batch_size: the most images that `predict` is given at once.
    """

    vocabulary: Vocabulary
    object_concepts: Mapping[str, Sequence[str]] | None = None
    predicate_concepts: Mapping[str, Sequence[str]] | None = None
    coarse_labels: Sequence[str] = ()
    takes_any_label: bool = False
    takes_boxes: bool = True
    needs_pixels: bool = True
    short_side: int | None = None
    batch_size: int = 1

    def prepare(self, item: ModelInput) -> Any:
        """Do the CPU's work on one image, such as resizing, or raise an ImageError.

        Several threads call this while `predict` is running.
        """
        return item

    @abstractmethod
    def predict(self, batch: list[Any]) -> list[ModelOutput]:
        """Run the model on results of `prepare`, which may differ in size and task."""
