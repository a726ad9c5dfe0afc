"""Masks in the graph file, and matching by their IoU."""

from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from gpsnet_d2 import GPSNetError, write_graphs
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.graph.masks import encode_mask, mask_errors, to_rle
from gpsnet_d2.graph.scene_graph import SceneGraphDataset, vocabulary_of
from gpsnet_d2.metrics.scorer import Scorer
from tests import graph_layouts as layouts
from tests.helpers import gpsnet, random_graph, score


@pytest.mark.parametrize("seed", range(5))
def test_both_kinds_of_rle_are_valid_and_give_the_same_mask(seed):
    rng = np.random.default_rng(seed)
    runs = rng.integers(1, 10 ** rng.integers(1, 5, 21)).tolist()
    runs.append(-sum(runs) % 50 + 50)
    mask = np.repeat(np.arange(len(runs)) % 2, runs).reshape(-1, 50).T
    height, width = mask.shape
    forms = [encode_mask(mask), {"size": [height, width], "counts": runs}]
    assert not list(mask_errors(forms, width, height))
    for form in forms:
        assert (coco_mask.decode(to_rle(form, height, width)) == mask).all()


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ([0, 0, 5, 0, 5, 5], "Expected `array`"),
        ([[0, 0, 5, 0]], "4 numbers"),
        ([[0, 0, 5, 0, 5, 5, 1]], "7 numbers"),
        ([[0, 0, 5, 0, 5, 1e30]], "Expected `float` <"),
        ({"counts": [6]}, "missing required field `size`"),
        ({"size": [2, 3], "counts": [2, 5]}, "do not add up"),
        ({"size": [2, 3], "counts": [7, -1]}, "do not add up"),
        ({"size": [2, 3], "counts": "5"}, "do not add up"),
        ({"size": [2, 3], "counts": "6é"}, "not compressed RLE"),
        ({"size": [3, 2], "counts": "6"}, "the image's height and width are [2, 3]"),
        ("mask.png", "not polygons or RLE"),
    ],
)
def test_a_bad_mask_is_an_error(segmentation, message):
    (error,) = mask_errors([None, segmentation], width=3, height=2)
    assert error.startswith("object 1 ")
    assert message in error


def graph_with_masks(rng, name, num_relations):
    """Each mask is a random part of its box, so that the two IoUs differ."""
    graph = random_graph(rng, name, 8, num_relations, predicates="pq")
    masks = np.zeros((8, 30, 30), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, graph.boxes.astype(int), strict=True):
        mask[y1:y2, x1:x2] = rng.random((y2 - y1, x2 - x1)) < 0.9
    segmentations = [encode_mask(mask) for mask in masks]
    return replace(graph, width=30, height=30, segmentations=segmentations), masks


def fits(masks, true_masks, phrase):
    if phrase:
        masks, true_masks = masks.any(axis=0)[None], true_masks.any(axis=0)[None]
    ious = (masks & true_masks).sum(axis=(1, 2)) / (masks | true_masks).sum(axis=(1, 2))
    return (ious >= 0.5).all()


@pytest.mark.parametrize("kind", ["relation", "phrase"])
def test_mask_recall_equals_the_plain_loop(kind):
    rng = np.random.default_rng(0)
    ground_truth, predictions, found = [], [], []
    for name in "abcdefgh":
        true_graph, true_masks = graph_with_masks(rng, name, 10)
        graph, masks = graph_with_masks(rng, name, 100)
        ground_truth.append(true_graph)
        predictions.append(graph)
        for true_names, true_pair in zip(true_graph.triplets(), true_graph.pairs, strict=True):
            listed = zip(graph.triplets(), graph.pairs, strict=True)
            pairs = [pair for names, pair in listed if names == true_names]
            found.append(
                any(fits(masks[p], true_masks[true_pair], kind == "phrase") for p in pairs)
            )
    recalls = {}
    for iou in ("box", "mask"):
        scorer = Scorer(
            SceneGraphDataset(ground_truth, vocabulary_of(ground_truth)), ["vrd"], iou=iou
        )
        scorer.add(predictions[::-1])
        recalls[iou] = scorer.report("vrd").metrics[f"{kind}_R@100_k=all"]
    assert 0 < recalls["mask"] == pytest.approx(100 * np.mean(found))
    assert recalls["mask"] != recalls["box"]


def test_psg_is_matched_by_masks_when_they_are_predicted(capsys, tmp_path):
    layouts.write_psg(tmp_path / "psg")
    (graph,) = load_dataset(tmp_path / "psg", "test").graphs
    files = tmp_path / "psg", tmp_path / "predictions.jsonl"
    write_graphs(files[1], [graph])
    assert score(capsys, *files)["R@20"] == 100

    # The boxes are right, but the second segment fills a fifth of its box.
    filled = [[[x1, y1, x2, y1, x2, y2, x1, y2]] for x1, y1, x2, y2 in layouts.BOXES]
    write_graphs(files[1], [replace(graph, segmentations=filled)])
    assert score(capsys, *files)["R@20"] == 0
    assert score(capsys, *files, "--iou", "box")["R@20"] == 100

    write_graphs(files[1], [replace(graph, segmentations=None)])
    assert "matched by their boxes" in gpsnet(capsys, "score", *files)[2]
    assert "object 0 has no segmentation" in gpsnet(capsys, "score", *files, "--iou", "mask")[2]


def test_masks_of_another_size_are_refused(tmp_path):
    layouts.write_psg(tmp_path)
    dataset = load_dataset(tmp_path, "test")
    small = [encode_mask(np.ones((128, 256), bool))] * 2
    with pytest.raises(GPSNetError, match="height and width are"):
        Scorer(dataset, ["vg"]).add([replace(dataset.graphs[0], segmentations=small)])
