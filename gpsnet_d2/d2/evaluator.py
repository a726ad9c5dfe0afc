"""The scorer as a Detectron2 `DatasetEvaluator`."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from gpsnet_d2.d2.catalog import (
    load_registered,
    to_scene_graph,
    training_sets,
    vocabulary_from_config,
)
from gpsnet_d2.d2.tail_sweep import TailSweep
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.files import replacing
from gpsnet_d2.graph.graph_file import decode_graph, encode_graph
from gpsnet_d2.graph.image_key import ImageKey
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset, TopK
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.metrics.coco_ap import coco_ap
from gpsnet_d2.metrics.matching import LONGEST_LIST
from gpsnet_d2.metrics.protocols import PROTOCOLS
from gpsnet_d2.metrics.scorer import MATCHINGS, Scorer
from gpsnet_d2.relations.edges import Relations
from gpsnet_d2.relations.ranking import best_first, best_triplets
from gpsnet_d2.tasks import Task, parse_tasks

logger = logging.getLogger(__name__)


class SceneGraphEvaluator(DatasetEvaluator):
    """`SceneGraphEvaluator(cfg, dataset_name)` scores the first of TEST.PROTOCOLS.

    Results are keyed like `sgdet/vg`, with `bbox` and perhaps `segm` beside them in SGDet. What is
    scored is the text of the saved graph file, so `gpsnet score` gives the same results for it.

    Args:
        vocabulary: the model's.
        protocols: keys of PROTOCOLS; none for a detector alone.
        training: the graphs that the model learnt from, for zero-shot recall.
    """

    @configurable
    def __init__(
        self,
        *,
        ground_truth: SceneGraphDataset,
        vocabulary: Vocabulary,
        task: Task = Task.SGDET,
        protocols: Sequence[str] = ("vg",),
        matching: str = "cover",
        training: Sequence[SceneGraph] = (),
        zero_shot_file: str = "",
        tail_tau: float = 0.0,
        tail_sweep: Sequence[float] = (),
        output_file: Path | None = None,
    ) -> None:
        self.ground_truth = ground_truth
        self.vocabulary = vocabulary
        self.task = task
        self.protocols = [one_of("TEST.MEASURES", name, PROTOCOLS) for name in protocols]
        self.matching = one_of("TEST.MATCHING", matching, MATCHINGS)
        self.training = training
        self.zero_shot_file = zero_shot_file
        self.tail_tau = tail_tau
        self.tail_sweep = tail_sweep if protocols else ()
        self.output_file = output_file
        self._numbers = {graph.key: number for number, graph in enumerate(ground_truth.graphs)}
        self.sweep_results: dict[float, dict[str, float]] = {}
        self.reset()

    @classmethod
    def from_config(cls, cfg: CfgNode, dataset_name: str) -> dict[str, Any]:
        task = parse_tasks("TEST.PROTOCOLS", cfg.TEST.PROTOCOLS)[0]
        training = []
        try:
            for name in training_sets(cfg):
                training += load_registered(name).graphs
        except GPSNetError as error:
            logger.warning("zR is left out, because the training set cannot be read: %s", error)
            training = []
        folder = dataset_name.strip("./").replace("/", "_").replace(":", "_")[-100:]
        return {
            "ground_truth": load_registered(dataset_name),
            "vocabulary": vocabulary_from_config(cfg),
            "task": task,
            "protocols": cfg.TEST.MEASURES if cfg.MODEL.RELATION_ON else (),
            "matching": cfg.TEST.MATCHING,
            "training": training,
            "zero_shot_file": cfg.TEST.ZERO_SHOT_FILE,
            "tail_tau": cfg.TEST.TAIL_TAU,
            "tail_sweep": cfg.TEST.TAIL_SWEEP,
            "output_file": Path(cfg.OUTPUT_DIR, "inference", folder, f"{task.value}.jsonl"),
        }

    @property
    def top_k(self) -> TopK:
        """The list that the model must give, for every metric to be computed."""
        needs_every_pair = self.task.gives_boxes or self.tail_sweep
        return TopK(None if needs_every_pair else LONGEST_LIST, 1)

    def scorer(self, protocols: Sequence[str]) -> Scorer:
        return Scorer(
            self.ground_truth,
            protocols,
            matching=self.matching,
            training=self.training,
            zero_shot_file=self.zero_shot_file,
        )

    def reset(self) -> None:
        self._lines: dict[int, bytes] = {}
        self._sweep = None
        if self.tail_sweep:
            scorers = {float(tau): self.scorer(["vg"]) for tau in self.tail_sweep}
            self._sweep = TailSweep(scorers, self.tail_tau, self.vocabulary)

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            path = item["file_name"]
            number = self._numbers.get(ImageKey.of(path, item.get("image_id"), item.get("frame")))
            if number is None:
                raise GPSNetError(f"{path} is no image of the ground truth")
            if item.get("task", Task.SGDET) is not self.task:
                raise GPSNetError(f"the loader does not follow the task {self.task.value}")
            if number in self._lines:  # a sampler may pad its last batch
                continue
            source = replace(self.ground_truth.graphs[number], file_name=str(Path(path).absolute()))
            self._lines[number] = encode_graph(self._graph(output["instances"].to("cpu"), source))

    def evaluate(self) -> OrderedDict[str, dict[str, float]] | None:
        if self._sweep:
            self.sweep_results = self._sweep.results()
        parts = comm.gather(self._lines)
        if not comm.is_main_process():
            return None
        lines = dict(sorted(item for part in parts for item in part.items()))
        if self.output_file:
            with replacing(self.output_file) as file:
                file.writelines(lines.values())
            logger.info("Saved the predictions to %s", self.output_file)

        results = OrderedDict()
        if self.protocols:
            scorer = self.scorer(self.protocols)
            scorer.add(decode_graph(line) for line in lines.values())
            for name in self.protocols:
                report = scorer.report(name)
                results[f"{self.task.value}/{name}"] = report.metrics
                for note in report.remarks():
                    logger.info("%s", note)
        for tau, metrics in self.sweep_results.items():
            results[f"{self.task.value}/tau={tau:g}"] = metrics
        if not self.task.gives_boxes:
            results.update(self._detection_results(lines))
        return results

    def _graph(self, instances: Instances, source: SceneGraph) -> SceneGraph:
        if self.protocols and not instances.has("pred_relations"):
            raise GPSNetError("the model gave no pred_relations; is it using GPSNetROIHeads?")
        if self._sweep:
            self._sweep.add(instances, source)
        limits = self._select_triplets(instances, source) if self.protocols else None
        graph = to_scene_graph(instances, self.vocabulary, source)
        graph.cuts = limits or graph.cuts
        if self.task.gives_boxes:
            graph.boxes = source.boxes  # not their float32 copies
        return graph

    def _select_triplets(self, instances: Instances, source: SceneGraph) -> tuple[TopK, ...] | None:
        """Replace the relations by those that some metric can use, and return their limits.

        The best pairs with all their predicates hold the best triplets for every k.
        """
        relations = instances.pred_relations
        if relations.probabilities is None or relations.top_k.predicates_per_pair != 1:
            return None
        length = min(relations.top_k.triplets or LONGEST_LIST, LONGEST_LIST)
        knows_true_pairs = self.task.gives_boxes and relations.top_k.triplets is None
        limits = dict.fromkeys(
            TopK(length, view.predicates_per_pair, view.true_pairs)
            for _, views in PROTOCOLS.values()
            for view in views
            if knows_true_pairs or not view.true_pairs
        )
        related = torch.zeros(len(instances), len(instances), dtype=torch.bool)
        if knows_true_pairs:
            related[tuple(torch.from_numpy(source.pairs).T)] = True
        on_true_pairs = relations.select_edges(related[tuple(relations.pairs.T)])
        lists = []
        for limit in limits:
            competing = on_true_pairs if limit.true_pairs else relations
            pairs, probabilities = competing.pairs, competing.probabilities
            lists.append(best_triplets(pairs, probabilities, instances.scores, limit))

        pairs = torch.cat([part.pairs for part in lists])
        predicates = torch.cat([part.predicates for part in lists])
        scores = torch.cat([part.scores for part in lists if part.scores is not None])
        keys = (pairs[:, 0] * len(instances) + pairs[:, 1]) * len(self.vocabulary.predicates)
        rows = torch.from_numpy(np.sort(np.unique(keys + predicates, return_index=True)[1]))
        rows = rows[best_first(scores[rows])]
        instances.pred_relations = Relations(
            len(instances), pairs[rows], predicates[rows], scores[rows]
        )
        return tuple(limits)

    def _detection_results(self, lines: dict[int, bytes]) -> dict[str, dict[str, float]]:
        """Return box AP, and mask AP if both sides have masks."""
        true_graphs = [self.ground_truth.graphs[number] for number in lines]
        predictions = [decode_graph(line) for line in lines.values()]
        kinds = ["bbox"]
        if all(any(x.segmentations for x in graphs) for graphs in (true_graphs, predictions)):
            kinds.append("segm")
        vocabulary = self.ground_truth.vocabulary
        return {kind: coco_ap(true_graphs, predictions, vocabulary, kind) for kind in kinds}
