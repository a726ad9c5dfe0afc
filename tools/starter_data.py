"""Write the label-only graphs that the starter trains on. docs/starter.md names their sources.

python tools/starter_data.py vg150.jsonl hicodet.jsonl vcoco.jsonl

VG150's graphs are copied as they are. All three, and vrd_train_labels, are also translated into
the `everyday` vocabulary by starter_lemmas.json, which is model-labelled.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import write_graphs
from gpsnet_d2.graph.highlights import box_overlaps
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.open_vocabulary.predicates import coarse_predicates
from gpsnet_d2.open_vocabulary.vocabularies import EVERYDAY, shipped_concepts

TABLES = read_json(Path(__file__).with_name("starter_lemmas.json"), dict)
CONCEPTS = shipped_concepts(EVERYDAY, "objects")
ANIMATE = {name for name, kinds in CONCEPTS.items() if kinds[0] in ("human", "animal")} | {"animal"}
WORN = {name for name, kinds in CONCEPTS.items() if kinds[0] == "clothing"}
WORN.update(TABLES["worn_accessories"])
POSTURES = ("sit on", "stand on", "lie on", "walk on")
# Two boxes with one label are one object from this IoU on. HICO-DET draws a box for each verb.
SAME_OBJECT_IOU = 0.7
SAME_OBJECT_IOU_IN_HICO = 0.5
# V-COCO's copy has no image sizes. COCO's images are about this large.
COCO_LONG_SIDE, COCO_SHORT_SIDE = 640, 480


def inverted(table: str) -> dict[str, str]:
    return {source: name for name, sources in TABLES[table].items() for source in sources}


OBJECTS = inverted("objects")
LEMMAS = inverted("predicates")
REVERSED_LEMMAS = inverted("reversed_predicates")


def lemma_of(subject: str, predicate: str, object_: str) -> tuple[str | None, bool]:
    """Return a triplet's everyday predicate, if it has one, and whether its ends swap."""
    if predicate in REVERSED_LEMMAS:
        return REVERSED_LEMMAS[predicate], True
    lemma = LEMMAS.get(predicate)
    is_part = subject in TABLES["other_parts"]
    is_part = is_part or (subject in TABLES["body_parts"] and object_ in ANIMATE)
    if lemma in ("on", "in") and subject in WORN and object_ == "person":
        return "wear", True
    if lemma in ("on", "in", "attached to") and is_part:
        return "has", True
    if lemma in ("on", "in", "has") and subject == "person" and object_ in WORN:
        return "wear", False
    if lemma in POSTURES and subject not in ANIMATE:  # a cup does not sit
        return "on", False
    return lemma, False


def most_telling(lemmas: set[str], *, lists_every_verb: bool) -> set[str]:
    """Return those of one pair's predicates that say the most.

    Args:
        lists_every_verb: the source marks all that holds, such as a rider who also sits and looks.
    """
    if lists_every_verb and "ride" in lemmas:
        return {"ride"}
    if lists_every_verb or len(lemmas) > 1:
        lemmas = lemmas - {"look at"}
    if lemmas & {"wear", "hold", "carry"}:
        lemmas = lemmas - {"has"}
    return lemmas - {coarse_predicates().get(lemma) for lemma in lemmas}


def first_boxes(boxes: np.ndarray, labels: list[str], least_iou: float) -> np.ndarray:
    """Return (N,): for each of (N, 4) boxes, the first one that shows the same object."""
    iou, _ = box_overlaps(boxes)
    firsts = np.arange(len(boxes))
    for row, earlier in zip(*np.tril(iou > least_iou, -1).nonzero(), strict=True):
        if firsts[row] == row and firsts[earlier] == earlier and labels[row] == labels[earlier]:
            firsts[row] = earlier
    return firsts


def likely_size(graph: SceneGraph) -> tuple[int, int]:
    if graph.width and graph.height:
        return graph.width, graph.height
    right, bottom = np.ceil(graph.boxes[:, 2:].max(axis=0)).astype(int).tolist()
    if bottom > max(right, COCO_SHORT_SIDE):
        return max(right, COCO_SHORT_SIDE), max(bottom, COCO_LONG_SIDE)
    return max(right, COCO_LONG_SIDE), max(bottom, COCO_SHORT_SIDE)


def translate(graph: SceneGraph, least_iou: float, *, lists_every_verb: bool) -> SceneGraph:
    """Return the graph in everyday names, with one box for each object."""
    labels = [OBJECTS.get(str(label), str(label)) for label in graph.labels]
    kept, rows = np.unique(first_boxes(graph.boxes, labels, least_iou), return_inverse=True)
    lemmas = defaultdict(set)
    for (subject, object_), predicate in zip(graph.pairs.tolist(), graph.predicates, strict=True):
        lemma, is_reversed = lemma_of(labels[subject], predicate, labels[object_])
        pair = (rows[object_], rows[subject]) if is_reversed else (rows[subject], rows[object_])
        if lemma and pair[0] != pair[1]:
            lemmas[pair].add(lemma)
    relations = [
        (pair, lemma)
        for pair, names in lemmas.items()
        for lemma in sorted(most_telling(names, lists_every_verb=lists_every_verb))
    ]
    width, height = likely_size(graph)
    return SceneGraph(
        file_name=graph.file_name,
        path=graph.path,
        boxes=graph.boxes[kept],
        labels=[labels[row] for row in kept],
        pairs=[pair for pair, _ in relations],
        predicates=[lemma for _, lemma in relations],
        width=width,
        height=height,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vg150", "hicodet", "vcoco"):
        parser.add_argument(name, help="its labels, in any format that gpsnet reads")
    parser.add_argument("--output", type=Path, default=Path("output/starter_data"))
    args = parser.parse_args()

    vg150 = load_dataset(args.vg150).graphs
    sources = [
        (load_dataset("vrd_train_labels").graphs, SAME_OBJECT_IOU, False),
        (vg150, SAME_OBJECT_IOU, False),
        (load_dataset(args.hicodet).graphs, SAME_OBJECT_IOU_IN_HICO, True),
        (load_dataset(args.vcoco).graphs, SAME_OBJECT_IOU, True),
    ]
    everyday = [
        translate(graph, least_iou, lists_every_verb=lists_every_verb)
        for graphs, least_iou, lists_every_verb in sources
        for graph in graphs
        if len(graph.pairs)
    ]
    for name, graphs in (("vg150", vg150), (EVERYDAY, everyday)):
        related = [replace(graph, image_id=None) for graph in graphs if len(graph.pairs)]
        write_graphs(args.output / f"{name}.jsonl", related)
        print(f"{args.output / name}.jsonl: {len(related)} graphs")


if __name__ == "__main__":
    main()
