"""How many of Visual Genome's true actions are among the starter's 20 best triplets.

python -m benchmarks.starter_actions vg150_train vg150_val vg150_test

A true row is found if a triplet has its predicate, and both boxes at IoU 0.5, whatever their names.
"""

import argparse

import numpy as np

from benchmarks.timing import print_table
from gpsnet_d2 import SceneGraph, SceneGraphPredictor
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.graph.highlights import box_overlaps

LIST_LENGTH = 20
LEAST_IOU = 0.5
ACTIONS = {
    "riding": "ride",
    "holding": "hold",
    "carrying": "carry",
    "eating": "eat",
    "using": "use",
    "sitting on": "sit on",
    "standing on": "stand on",
    "lying on": "lie on",
    "laying on": "lie on",
    "walking on": "walk on",
}


def found_actions(true_graph: SceneGraph, prediction: SceneGraph) -> list[tuple[str, bool]]:
    """Return each true action, and whether the prediction has it."""
    iou, _ = box_overlaps(np.concatenate([true_graph.boxes, prediction.boxes]))
    fits = iou[: len(true_graph.boxes), len(true_graph.boxes) :] >= LEAST_IOU
    subjects, objects = prediction.pairs.T
    predicates = np.array(prediction.predicates, object)
    results = []
    for (subject, object_), predicate in zip(true_graph.pairs, true_graph.predicates, strict=True):
        if predicate in ACTIONS:
            matches = fits[subject, subjects] & fits[object_, objects]
            results.append((ACTIONS[predicate], ACTIONS[predicate] in predicates[matches]))
    return results


def measure(predictor: SceneGraphPredictor, graphs: list[SceneGraph]) -> dict[str, str]:
    results: list[tuple[str, bool]] = []
    predicates: list[str] = []
    object_counts = []
    for true_graph in graphs:
        prediction = predictor(true_graph.path)
        best = prediction.select_relations(range(min(LIST_LENGTH, len(prediction.pairs))))
        results += found_actions(true_graph, best)
        predicates += best.predicates
        object_counts.append(len(prediction.boxes))
    rides = [is_found for action, is_found in results if action == "ride"]
    return {
        "actions found": f"{np.mean([is_found for _, is_found in results]):.1%} of {len(results)}",
        "`ride` found": f"{np.mean(rides):.1%} of {len(rides)}",
        "actions among the triplets": f"{np.isin(predicates, list(ACTIONS.values())).mean():.1%}",
        "objects an image": f"{np.mean(object_counts):.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="in VG150's names, with their images")
    parser.add_argument("--weights")
    parser.add_argument("--opts", nargs="*", default=[], help="config KEY VALUE pairs")
    args = parser.parse_args()
    predictor = SceneGraphPredictor(args.weights, args.opts)
    graphs = [graph for name in args.datasets for graph in load_dataset(name).graphs]
    is_trained = predictor.model.trained_images.has(graphs)
    graphs = [graph for graph, left_out in zip(graphs, is_trained, strict=True) if not left_out]
    title = f"{len(graphs)} images; {is_trained.sum()} left out, whose labels were trained on"
    print_table(title, [measure(predictor, graphs)])


if __name__ == "__main__":
    main()
