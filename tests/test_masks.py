"""Mask R-CNN under the relations: training on every kind of mask, and scoring its output."""

from dataclasses import replace

import numpy as np
import pytest
from detectron2.data import DatasetCatalog
from pycocotools import mask as mask_utils

from gpsnet_d2 import SceneGraphMapper, config_from_checkpoint, configure_for_data, read_graphs
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.graph.masks import to_rle
from gpsnet_d2.jobs.runs import evaluate
from gpsnet_d2.metrics.coco_ap import coco_ap
from tests.helpers import (
    RELEASED,
    SMALL_RUN,
    override,
    ready_model,
    shapes_config,
    training_step,
)


def uncompressed(rle):
    pixels = mask_utils.decode(rle).flatten("F")
    changes = np.flatnonzero(np.diff(pixels, prepend=0, append=1 - int(pixels[-1])))
    return {"size": rle["size"], "counts": np.diff(changes, prepend=0).tolist()}


def test_polygons_and_both_kinds_of_rle_train_together():
    cfg = shapes_config(settings={"MODEL.MASK_ON": True, "INPUT.RANDOM_FLIP": "none"})
    plain, mixed = DatasetCatalog.get("small_train")[0], DatasetCatalog.get("small_train")[0]
    rles = [to_rle(item["segmentation"], 128, 192) for item in plain["annotations"]]
    mixed["annotations"][0]["segmentation"] = rles[0]
    mixed["annotations"][1]["segmentation"] = uncompressed(rles[1])
    masks = SceneGraphMapper(cfg)(mixed)["instances"].gt_masks.tensor
    np.testing.assert_array_equal(masks, [mask_utils.decode(rle) for rle in rles])
    assert training_step(ready_model(cfg), cfg, [plain, mixed])["loss_mask"] > 0


def test_predicted_masks_reach_the_graph_file_and_get_mask_ap(tmp_path):
    cfg = config_from_checkpoint(RELEASED / "mask/model.pth")
    settings = {"DATASETS.TEST": ("small_test",), "TEST.PROTOCOLS": ("sgdet",)}
    override(cfg, SMALL_RUN | settings | {"OUTPUT_DIR": str(tmp_path)})
    configure_for_data(cfg, training=False)
    assert evaluate(cfg)["segm"]["AP50"] > 30
    graph = next(read_graphs(tmp_path / "inference/small_test/sgdet.jsonl"))
    x, y, width, height = mask_utils.toBbox(to_rle(graph.segmentations[0], 128, 192))
    np.testing.assert_allclose([x, y, x + width, y + height], graph.boxes[0], atol=8)


def test_mask_ap_reads_the_masks_and_ignores_true_objects_without_one():
    dataset = load_registered("small_test")
    graphs, names = dataset.graphs, dataset.vocabulary
    shuffled = [
        replace(x, segmentations=[*x.segmentations[1:], x.segmentations[0]]) for x in graphs
    ]
    partly = [replace(x, segmentations=[None, *x.segmentations[1:]]) for x in graphs]
    assert coco_ap(partly, graphs, names, "segm")["AP"] == pytest.approx(100)
    assert coco_ap(graphs, shuffled, names, "segm")["AP"] < 20  # some neighbours share a class
