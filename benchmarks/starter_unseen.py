"""PredCls recall on the relations of 20 VRD classes that the starter's first run never saw.

python -m benchmarks.starter_unseen output/starter_layouts/model_final.pth

It repeats that run without every fifth class, under any of its names in any source.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from gpsnet_d2 import SceneGraph, SceneGraphPredictor, config_from_checkpoint, configure_for_data
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import write_graphs, write_vocabulary
from gpsnet_d2.jobs import runs
from gpsnet_d2.open_vocabulary.vocabularies import shipped_vocabulary

UNSEEN = set(shipped_vocabulary("vrd").objects[4::5])
SYNONYMS = read_json(Path(__file__).parents[1] / "tools/starter_lemmas.json", dict)["objects"]
LIST_LENGTH = 50


def without(graph: SceneGraph, names: set[str]) -> SceneGraph:
    """Return the graph without the objects that have these names."""
    is_kept = np.array([label not in names for label in graph.labels], bool)
    graph = graph.select_relations(is_kept[graph.pairs].all(axis=1).nonzero()[0].tolist())
    labels = [label for label in graph.labels if label not in names]
    pairs = (is_kept.cumsum() - 1)[graph.pairs]
    return replace(graph, boxes=graph.boxes[is_kept], labels=labels, pairs=pairs)


def train_without_unseen(weights: str, folder: Path) -> Path:
    hidden = set(UNSEEN)
    for name, others in SYNONYMS.items():
        if UNSEEN & {name, *others}:
            hidden |= {name, *others}
    cfg = config_from_checkpoint(weights)
    files = []
    for number, name in enumerate(cfg.DATASETS.LAYOUTS):
        dataset, path = load_dataset(name), folder / f"data_{number}" / "train.jsonl"
        graphs = (without(graph, hidden) for graph in dataset.graphs)
        write_graphs(path, (graph for graph in graphs if len(graph.pairs)))
        write_vocabulary(path.with_name("vocabulary.json"), dataset.vocabulary)
        files.append(str(path))
    cfg.DATASETS.LAYOUTS, cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = files, "", str(folder)
    configure_for_data(cfg)
    runs.train(cfg, resume=True)
    return folder / "model_final.pth"


def recall(weights: str | Path, graphs: list[SceneGraph]) -> tuple[float, int]:
    """Return the recall of the true relations that have an unseen class, and their count."""
    settings = ["MODEL.RELATION_HEAD.APPEARANCE", False, "TEST.TRIPLETS_PER_IMAGE", LIST_LENGTH]
    predictor = SceneGraphPredictor(weights, settings, vocabulary="vrd")
    found = []
    for true_graph in graphs:
        graph = predictor(
            None, true_graph.boxes, true_graph.labels, size=(true_graph.width, true_graph.height)
        )
        predicted = list(zip(graph.pairs.tolist(), graph.predicates, strict=True))
        for pair, predicate in zip(true_graph.pairs.tolist(), true_graph.predicates, strict=True):
            if UNSEEN & {true_graph.labels[row] for row in pair}:
                found.append((pair, predicate) in predicted)
    return float(np.mean(found)), len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="of configs/starter_layouts.yaml")
    parser.add_argument("--dataset", default="vrd_test")
    parser.add_argument("--output", type=Path, default=Path("output/starter_unseen"))
    args = parser.parse_args()
    graphs = load_dataset(args.dataset).graphs
    seen, count = recall(args.weights, graphs)
    unseen, _ = recall(train_without_unseen(args.weights, args.output), graphs)
    row = {"trained on": f"{seen:.1%}", "left out": f"{unseen:.1%}", "kept": f"{unseen / seen:.0%}"}
    print_table(f"{count} relations of {', '.join(sorted(UNSEEN))}", [row])


if __name__ == "__main__":
    main()
