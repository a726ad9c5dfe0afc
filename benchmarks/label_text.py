"""Label graphs without training: SigLIP 2's scores of the labels' texts, and SINN over them.

Needs CIFAR-100 and VRD in $DETECTRON2_DATASETS. The images' embeddings are kept in --cache.
"""

import argparse
import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from benchmarks.label_graphs import measure, predict
from benchmarks.timing import mean_and_deviation, median_seconds, print_table
from gpsnet_d2 import LabelGraph, LabelPredictor
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.label_graph.classification.evaluator import average_precision, layer_metrics
from gpsnet_d2.label_graph.classifier import known_label_loss
from gpsnet_d2.label_graph.datasets.labelled_images import LabelledImages
from gpsnet_d2.label_graph.datasets.sources import load_labelled_images
from gpsnet_d2.label_graph.text_start import Gains, TextScores, embed_labels, set_gains
from gpsnet_d2.media.sources import pixels_of

KEY = "MODEL.LABEL_GRAPH"
INFERENCES = {"no inference": "logistic", "SINN": "sinn"}
PARTS = ("cifar100", "vrd", "trained", "time")
BATCH = 8
# The first step by which --fit changes each gain. It is halved twice.
FIT_STEPS = {
    "scale": 20,
    "offset": 2,
    "pool_log_weight": 4,
    "lone_log_weight": 2,
}
USUAL_FIT_STEP = 0.2
TRAINED_MODELS = {
    "logistic": {f"{KEY}.INFERENCE": "logistic", f"{KEY}.PROMPT": ""},
    "SINN": {f"{KEY}.PROMPT": ""},
    "logistic, from the texts": {f"{KEY}.INFERENCE": "logistic"},
    "SINN, from the texts": {},
}
TRAINING_CHOICES = [
    {"SOLVER.BASE_LR": rate, "SOLVER.WEIGHT_DECAY": decay}
    for rate in (0.0003, 0.001, 0.003)
    for decay in (1.0, 10.0)
]


def text_predictor(graph: LabelGraph, inference: str = "sinn") -> LabelPredictor:
    return LabelPredictor(None, [f"{KEY}.INFERENCE", inference], graph=graph)


def embed(graph: LabelGraph, images: Iterable[np.ndarray], path: Path) -> np.ndarray:
    """Return the (N, D) embeddings of RGB images, from `path` if they are there."""
    if not path.exists():
        predictor = text_predictor(graph)
        inputs = [predictor.mapper({"pixels": pixels}) for pixels in images]
        starts = tqdm(range(0, len(inputs), BATCH), path.stem)
        batches = [predictor.model.encode(inputs[start : start + BATCH]) for start in starts]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, torch.cat(batches).cpu().numpy())
    return np.load(path)


def cifar100(split: str, cache: Path) -> LabelledImages:
    """Return the test part, or every other image of the training part."""
    dataset = load_labelled_images(f"cifar100_{split}")
    dataset = dataset[::2] if split == "train" else dataset
    features = embed(dataset.graph, dataset.inputs, cache / f"cifar100_{split}.npy")
    return replace(dataset, inputs=features)


def vrd_crops(cache: Path) -> LabelledImages:
    """Return the crop of every third true box of VRD's test part, labelled in `vrd_objects`."""
    graph, crops, classes = LabelGraph.load("vrd_objects"), [], []
    for image in load_dataset("vrd_test").graphs:
        pixels = pixels_of(image)
        for box, label in zip(image.boxes.clip(min=0), image.labels, strict=True):
            left, top = np.floor(box[:2]).astype(int)
            right, bottom = np.ceil(box[2:]).astype(int)
            crops.append(pixels[top:bottom, left:right])
            classes.append(graph.label_number(2, label))
    features = embed(graph, crops[::3], cache / "vrd_crops.npy")
    return LabelledImages.of_classes(graph, features, 2, np.array(classes[::3]))


@torch.no_grad()
def logits_of(model: Any, dataset: LabelledImages, given_layers: int = 0) -> torch.Tensor:
    """Return (N, L) logits, with the true labels of the first `given_layers` layers given."""
    given = dataset.labels.copy()
    given[:, sum(dataset.graph.sizes[:given_layers]) :] = -1
    rows = zip(dataset.inputs, given, strict=True)
    outputs = model([{"features": features, "given": known} for features, known in rows])
    return torch.stack([output["label_logits"] for output in outputs]).cpu()


def report(title: str, dataset: LabelledImages) -> None:
    graph, rows = dataset.graph, []
    models = {name: text_predictor(graph, kind).model for name, kind in INFERENCES.items()}
    for given_layers, given_name in enumerate(["nothing", *list(graph.layers)[:-1]]):
        for name, model in models.items():
            logits = graph.split(logits_of(model, dataset, given_layers).numpy())
            row = {"given": given_name, "model": name}
            for number, (layer, labels) in enumerate(dataset.layer_labels.items()):
                metrics = layer_metrics(logits[number], labels)
                cell = f"{metrics['accuracy']:.2f} / {metrics['mAP']:.2f}"
                row[layer] = cell if number >= given_layers else ""
            rows.append(row)
    print_table(f"{title}, {len(dataset)} images: accuracy / mAP", rows)


def fit(train: LabelledImages) -> Gains:
    """Lower the loss and raise the mAP, by changing one gain at a time.

    The loss also counts the graph without rivals, and with only its positive edges, as users may
    write it. That fixes the level of the logits.
    """
    without_rivals = LabelGraph(train.graph.layers)
    without_rivals.between = train.graph.between
    only_positive = LabelGraph(train.graph.layers)
    only_positive.between = [signs.clip(min=0) for signs in train.graph.between]
    graphs = (train.graph, without_rivals, only_positive)
    models = {graph: text_predictor(graph).model for graph in graphs}
    predictor = text_predictor(train.graph)
    prompts = predictor.cfg.MODEL.LABEL_GRAPH.PROMPT
    embeddings = embed_labels(predictor.model.siglip, train.graph, prompts)
    labels = torch.from_numpy(train.labels).float()

    def logits_with(gains: Gains, graph: LabelGraph) -> torch.Tensor:
        model = models[graph]
        model.text_scores = TextScores(graph, embeddings, gains, pooling=True)
        set_gains(model.inference.network, graph, gains)
        return logits_of(model, train)

    def loss(gains: Gains) -> float:
        logits = logits_with(gains, train.graph)
        columns = zip(logits.numpy().T, train.labels.T, strict=True)
        precisions = np.array([average_precision(*column) for column in columns])
        coarse, fine = (100 * layer.mean() for layer in train.graph.split(precisions))
        entropy = known_label_loss(logits, labels)
        for graph in (without_rivals, only_positive):
            entropy += known_label_loss(logits_with(gains, graph), labels) / 4
        return entropy.item() - coarse / 5 - fine

    best = Gains()
    best_loss = loss(best)
    for fraction in (1, 0.5, 0.25):
        has_improved = True
        while has_improved:
            has_improved = False
            for name in asdict(best):
                step = fraction * FIT_STEPS.get(name, USUAL_FIT_STEP)
                for value in (getattr(best, name) - step, getattr(best, name) + step):
                    if value < 0 and name != "offset":  # an edge keeps its sign
                        continue
                    trial = replace(best, **{name: round(value, 2)})
                    trial_loss = loss(trial)
                    if trial_loss < best_loss - 1e-3:
                        best, best_loss, has_improved = trial, trial_loss, True
    return best


def report_trained(train: LabelledImages, test: LabelledImages, seeds: int) -> None:
    """Choose each model's settings on a fifth of the training part, then train on all of it."""
    is_validation = np.arange(len(train)) % 5 == 0
    fitting, validation = train[~is_validation], train[is_validation]

    def validate(settings: dict[str, Any]) -> float:
        results = measure(predict("from_text", settings, fitting, validation, 0), validation)
        return results["coarse"] * results["fine"]

    rows = []
    for name, model in TRAINED_MODELS.items():
        settings = max((model | choice for choice in TRAINING_CHOICES), key=validate)
        runs = [measure(predict("from_text", settings, train, test, n), test) for n in range(seeds)]
        row = {"model": name}
        for column in runs[0]:
            row[column] = mean_and_deviation([run[column] for run in runs])
        row["rate, decay"] = f"{settings['SOLVER.BASE_LR']}, {settings['SOLVER.WEIGHT_DECAY']}"
        rows.append(row)
    print_table(f"mAP after training on {len(train)} images, {seeds} seeds", rows)


def report_time(graphs: dict[str, LabelGraph]) -> None:
    image, rows = np.zeros((480, 640, 3), np.uint8), []
    for name, graph in graphs.items():
        predictor = text_predictor(graph)
        model = predictor.model
        features = model.encode([predictor.mapper({"pixels": image})])[0].cpu().numpy()
        contenders = {
            "image": lambda _, predictor=predictor: predictor(image),
            "inference": lambda _, model=model, features=features: model([{"features": features}]),
        }
        with torch.no_grad():
            times = median_seconds(contenders, [None] * 32)
        rows.append(
            {
                "graph": name,
                "one image": f"{1000 * times['image']:.0f} ms",
                "scores and inference": f"{1000 * times['inference']:.2f} ms",
                "share": f"{times['inference'] / times['image']:.1%}",
            }
        )
    print_table("The time of `LabelPredictor`", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=PARTS, choices=PARTS)
    parser.add_argument("--fit", action="store_true", help="only fit the gains, and print them")
    parser.add_argument("--cache", type=Path, default=Path("output/label_text"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.fit:
        print(fit(cifar100("train", args.cache)))
        return
    if "cifar100" in args.parts:
        report("CIFAR-100", cifar100("test", args.cache))
    if "vrd" in args.parts:
        report("Crops of VRD's true boxes", vrd_crops(args.cache))
    if "trained" in args.parts:
        report_trained(cifar100("train", args.cache), cifar100("test", args.cache), args.seeds)
    if "time" in args.parts:
        cifar_graph = load_labelled_images("cifar100_test").graph
        report_time({"CIFAR-100": cifar_graph, "everyday": LabelGraph.load("everyday_labels")})


if __name__ == "__main__":
    main()
