"""Scoring predictions against a data set, a few hundred images at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.graph.image_key import ImageIndex
from gpsnet_d2.graph.masks import PanopticSegment
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset, TopK, vocabulary_of
from gpsnet_d2.graph.vocabulary import UNKNOWN
from gpsnet_d2.metrics.mask_overlaps import ImageMasks, unusable_masks
from gpsnet_d2.metrics.matching import LONGEST_LIST, NOT_FOUND, GroundTruth, Matches, View
from gpsnet_d2.metrics.protocols import OPEN_IMAGES, PROTOCOLS, Report
from gpsnet_d2.metrics.triplets import Triplets
from gpsnet_d2.metrics.zero_shot import read_zero_shot_triples

MATCHINGS = ("cover", "greedy")
IOU_KINDS = ("box", "mask")
# Triplets and boxes matched at once. Their columns then stay in the processor's cache.
BATCH_ROWS = 40_000
# A prediction may state another size, if its shape differs from the true one by less than this.
MAX_ASPECT_CHANGE = 0.02
SHOWN_NAMES = 10
_DETECTION = np.dtype(
    [("score", "f8"), ("image", "i4"), ("predicate", "i4"), ("rel", "?"), ("phr", "?")]
)


def _in_true_pixels(graph: SceneGraph, true_graph: SceneGraph, problems: Problems) -> SceneGraph:
    """Return the prediction with its boxes scaled to the size that the ground truth states."""
    if not (graph.width and graph.height and true_graph.width and true_graph.height):
        if true_graph.nominal_size:
            problems.error(graph.place, "width and height are needed: the ground truth has none")
        return graph
    if graph.width == true_graph.width and graph.height == true_graph.height:
        return graph
    x_scale, y_scale = true_graph.width / graph.width, true_graph.height / graph.height
    sizes_are_real = not (true_graph.nominal_size or graph.nominal_size)
    if sizes_are_real and abs(x_scale / y_scale - 1) > MAX_ASPECT_CHANGE:
        problems.error(
            graph.place,
            f"the size is {graph.width} x {graph.height}, "
            f"but {true_graph.width} x {true_graph.height} in the ground truth",
        )
    return replace(graph, boxes=graph.boxes * [x_scale, y_scale, x_scale, y_scale])


def _is_panoptic(graphs: Sequence[SceneGraph]) -> bool:
    first_masks = (graph.segmentations[0] for graph in graphs if graph.segmentations)
    return isinstance(next(first_masks, None), PanopticSegment)


class Scorer:
    """Takes predictions in any order and grouping, and keeps only what the metrics need.

    Args:
        dataset: the ground truth.
        protocols: keys of PROTOCOLS.
        iou: one of IOU_KINDS. None matches by masks if the ground truth is panoptic, as PSG is,
            and the predictions have masks; and otherwise by boxes.
        training: enables zR, and orders the predicates into head, body and tail.
        zero_shot_file: a fixed list of unseen triples, which overrides `training`'s.
    """

    def __init__(
        self,
        dataset: SceneGraphDataset,
        protocols: Sequence[str],
        *,
        matching: str = "cover",
        iou: str | None = None,
        training: Sequence[SceneGraph] = (),
        zero_shot_file: str | Path | None = None,
    ) -> None:
        self.graphs = dataset.graphs
        if not any(len(graph.pairs) for graph in self.graphs):
            raise GPSNetError("the ground truth has no relations, so there is nothing to score")
        self.protocols = [one_of("the scoring protocol", name, PROTOCOLS) for name in protocols]
        self.greedy = one_of("the matching", matching, MATCHINGS) == "greedy"
        self.iou = one_of("the IoU", iou, IOU_KINDS) if iou else None
        self._iou_was_chosen = iou is not None
        self._iou_follows_predictions = iou is None and _is_panoptic(self.graphs)
        self.vocabulary = dataset.vocabulary
        if not dataset.declared:
            self.vocabulary = vocabulary_of(training, dataset.vocabulary)
        self.predicates = self.vocabulary.predicates
        self.ground_truth = GroundTruth(self.graphs, np.arange(len(self.graphs)), self.vocabulary)
        # The images that the format leaves out come last, and are never scored.
        self.index = ImageIndex([*self.graphs, *dataset.left_out])

        self.unseen: np.ndarray | None = None
        self.training_counts: np.ndarray | None = None
        if training:
            seen = Triplets(training, np.arange(len(training)), self.vocabulary)
            self.unseen = ~np.isin(self.ground_truth.triple, seen.triple)
            known_predicates = seen.predicate[seen.predicate != UNKNOWN]
            self.training_counts = np.bincount(known_predicates, minlength=len(self.predicates))
        if zero_shot_file:
            triples = read_zero_shot_triples(Path(zero_shot_file), self.vocabulary)
            self.unseen = np.isin(self.ground_truth.triple, self.ground_truth.encode(*triples.T))

        views = {view for name in self.protocols for view in PROTOCOLS[name].views}
        num_true = len(self.ground_truth.score)
        self.ranks = {view: np.full(num_true, NOT_FOUND, np.int8) for view in views}
        self.is_predicted = np.zeros(len(self.graphs), bool)
        self.boxes_were_given = True
        self.labels_were_given = True
        self._limits: set[tuple[TopK, ...]] = set()
        self._detections = [np.empty(0, _DETECTION)]
        self._unknown_names: set[str] = set()
        self._num_triplets = 0
        self._num_usable_triplets = 0
        self._both_have_masks = False

    def add(self, predictions: Iterable[SceneGraph]) -> None:
        """Match these predictions, or raise an error that names all the unusable ones."""
        problems = Problems()
        batch: dict[int, SceneGraph] = {}
        num_rows = 0
        for graph in predictions:
            number = self._image_number(graph, problems)
            if number is None:
                continue
            batch[number] = self._checked(graph, self.graphs[number], problems)
            num_rows += len(graph.pairs) + len(graph.boxes)
            if num_rows >= BATCH_ROWS:
                if not problems.errors:
                    self._match(batch)
                batch, num_rows = {}, 0
        problems.raise_errors()
        if batch:
            self._match(batch)

    def _image_number(self, graph: SceneGraph, problems: Problems) -> int | None:
        """Return the number of the prediction's image, or None if it is not to be scored."""
        try:
            number = self.index.find(graph)
        except GPSNetError as error:
            problems.errors.append(str(error))
            return None
        if number is None:
            problems.error(graph.place, f"{graph.file_name} is no image of the ground truth")
            return None
        if number >= len(self.graphs):
            return None
        if self.is_predicted[number]:
            problems.error(graph.place, f"{graph.file_name} is predicted twice")
            return None
        self.is_predicted[number] = True
        return number

    def _checked(self, graph: SceneGraph, true_graph: SceneGraph, problems: Problems) -> SceneGraph:
        """Report what keeps a prediction from being scored, and return it in the true pixels."""
        self._limits.add(graph.cuts)
        if len(graph.pairs):
            if graph.relation_scores is None and OPEN_IMAGES in self.ranks:
                problems.error(graph.place, "AP needs a score for every relation")
            self._check_masks(graph, true_graph, problems)
        return _in_true_pixels(graph, true_graph, problems)

    def _check_masks(self, graph: SceneGraph, true_graph: SceneGraph, problems: Problems) -> None:
        if graph.segmentations and true_graph.segmentations:
            self._both_have_masks = True
        if self._iou_follows_predictions:
            iou = "mask" if graph.segmentations else "box"
            if self.iou not in (None, iou):
                problems.error(graph.place, "only some predictions have masks; choose with --iou")
                return
            self.iou = iou
        if self.iou == "mask":
            error = unusable_masks(graph, true_graph)
            if error:
                problems.error(graph.place, error)

    def _match(self, batch: dict[int, SceneGraph]) -> None:
        graphs = list(batch.values())
        predicted = Triplets(graphs, np.array(list(batch)), self.vocabulary)
        self._note_unknown_names(graphs, predicted)
        masks = []
        if self.iou == "mask":
            masks = [ImageMasks(graph, self.graphs[number]) for number, graph in batch.items()]
        matches = Matches(self.ground_truth, predicted, masks)

        if matches.true_boxes is None:
            self.boxes_were_given = False
            self.labels_were_given = False
        elif (self.ground_truth.labels[matches.true_boxes] != predicted.labels).any():
            self.labels_were_given = False
        for view, ranks in self.ranks.items():
            if self.boxes_were_given or not view.true_pairs:
                true_rows, found_at = matches.found(view, self.greedy)
                np.minimum.at(ranks, true_rows, found_at.astype(ranks.dtype))
        if OPEN_IMAGES in self.ranks:
            is_listed = matches.ranks(OPEN_IMAGES) < LONGEST_LIST
            columns = [predicted.score, predicted.image, predicted.predicate]
            columns.append(matches.true_positives(is_listed, phrase=False))
            columns.append(matches.true_positives(is_listed, phrase=True))
            self._detections.append(np.rec.fromarrays(columns, dtype=_DETECTION)[is_listed])

    def _note_unknown_names(self, graphs: list[SceneGraph], predicted: Triplets) -> None:
        is_usable = predicted.predicate != UNKNOWN
        if not is_usable.all() or UNKNOWN in predicted.labels:
            all_names = vocabulary_of(graphs, self.vocabulary)
            self._unknown_names.update(self.vocabulary.unknown(all_names))
            is_usable &= predicted.labels[predicted.subject] != UNKNOWN
            is_usable &= predicted.labels[predicted.object] != UNKNOWN
        self._num_triplets += len(is_usable)
        self._num_usable_triplets += int(is_usable.sum())

    def _simplified(self, limit: TopK) -> TopK:
        """Drop a limit on the predicates of a pair if it keeps them all."""
        keeps_all = (limit.predicates_per_pair or 0) >= len(self.predicates)
        return replace(limit, predicates_per_pair=None) if keeps_all else limit

    def obstacle(self, view: View, length: int) -> str | None:
        """Say why the predictions cannot support a list of this length, or return None."""
        if view.true_pairs and not self.boxes_were_given:
            return "the predicted boxes are not the true ones"
        wanted = self._simplified(TopK(length, view.predicates_per_pair, view.true_pairs))
        for limits in self._limits:
            if limits and not any(self._simplified(limit).includes(wanted) for limit in limits):
                return "the predictions' top-k limits are too low"
        return None

    def detections(self) -> np.ndarray:
        """Return the records of all the triplets that count for AP, best first."""
        detections = np.concatenate(self._detections)
        # Ties go by the ground truth's order, so that the order of arrival cannot matter.
        return detections[np.lexsort((detections["image"], -detections["score"]))]

    def _notes(self) -> list[str]:
        notes = []
        if self._iou_follows_predictions and self.iou == "mask":
            notes.append("objects are matched by the IoU of their masks")
        elif self._iou_follows_predictions:
            notes.append("objects are matched by their boxes, as no masks were predicted")
        elif self._both_have_masks and not self._iou_was_chosen:
            notes.append("objects are matched by their boxes; `gpsnet score --iou mask` uses masks")
        if self._unknown_names:
            names = [repr(name) for name in sorted(self._unknown_names)]
            if len(names) > SHOWN_NAMES:
                names[SHOWN_NAMES:] = ["..."]
            listed = ", ".join(names)
            notes.append(f"predicted names that the ground truth lacks count as wrong: {listed}")
        if not self._num_triplets:
            notes.append("the predictions hold no relations")
        elif not self._num_usable_triplets:
            notes.append("no predicted triplet uses the ground truth's names")
        images = self.ground_truth.image
        num_missing = len(np.unique(images[~self.is_predicted[images]]))
        if num_missing:
            notes.append(f"{num_missing} images have no prediction, and score 0")
        return notes

    def report(self, protocol: str) -> Report:
        """Return one protocol's metrics for all that has been added."""
        report = Report(notes=self._notes())
        PROTOCOLS[protocol].add_metrics(self, report)
        report.metrics = {name: float(value) for name, value in report.metrics.items()}
        return report
