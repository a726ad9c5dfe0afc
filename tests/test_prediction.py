import io

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, Instances, pairwise_iou
from PIL import Image

from gpsnet_d2 import GPSNetError, SceneGraphPredictor, config_from_checkpoint
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.datasets.shapes import predicate_between
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.media.images import read_image
from tests.helpers import HEAD, override, shapes_config


@pytest.fixture(scope="module")
def ground_truth():
    return max(load_registered("small_test").graphs, key=lambda graph: len(graph.pairs))


@pytest.fixture(scope="module")
def image(ground_truth):
    return read_image(ground_truth.path)[:, :, ::-1]


@pytest.fixture(scope="module")
def predictor(trained):
    return SceneGraphPredictor(trained)


def test_the_stock_predictor_gives_true_relations_in_original_pixels(trained, ground_truth, image):
    cfg = config_from_checkpoint(trained)
    instances = DefaultPredictor(cfg)(image.repeat(3, axis=0).repeat(3, axis=1))["instances"]
    assert instances.image_size == (3 * ground_truth.height, 3 * ground_truth.width)
    scores = instances.pred_relations.scores
    assert torch.equal(scores, scores.sort(descending=True).values)
    assert len(instances.pred_relations.pairs.unique(dim=0)) == len(scores) <= 100

    confident = instances[instances.scores > 0.8].to("cpu")
    overlaps, rows = pairwise_iou(confident.pred_boxes, Boxes(3 * ground_truth.boxes)).max(dim=1)
    assert sorted(rows.tolist()) == list(range(len(ground_truth.boxes)))
    assert overlaps.min() > 0.6
    best = confident.pred_relations.select_edges(slice(4))
    for pair, predicate in zip(rows[best.pairs], best.predicates, strict=True):
        assert cfg.MODEL.PREDICATE_NAMES[predicate] == predicate_between(*ground_truth.boxes[pair])


def test_both_predictors_agree(trained, predictor, ground_truth, image):
    relations = DefaultPredictor(config_from_checkpoint(trained))(image)["instances"].pred_relations
    for graph in (predictor(image), predictor(ground_truth.path)):
        assert graph.pairs.tolist() == relations.pairs.tolist()
        np.testing.assert_allclose(graph.relation_scores, relations.scores.cpu(), rtol=1e-5)


def test_a_batch_gives_what_each_image_gives_alone(trained, ground_truth, image):
    predictor = SceneGraphPredictor(trained, ["MODEL.PRECISION", "fp32"])
    predictor.batch_size = 3
    images = [
        ground_truth.path,
        image,
        Image.open(ground_truth.path),
        image[:, :100],
        image[::-1],
        image,
    ]
    boxes = [None] * 5 + [torch.tensor(ground_truth.boxes)]
    for graph, *arguments in zip(predictor(images, boxes), images, boxes, strict=True):
        alone = predictor(*arguments)
        assert graph.triplets()[:3] == alone.triplets()[:3]
        np.testing.assert_allclose(graph.relation_scores[:3], alone.relation_scores[:3], atol=1e-4)
    assert predictor([]) == []


def test_a_folder_streams(predictor, shapes):
    graphs = predictor.stream(shapes / "images")
    assert [next(graphs).file_name[-13:] for _ in range(2)] == ["test_0000.jpg", "test_0001.jpg"]


def test_features_are_what_the_classifiers_read(trained, predictor, ground_truth):
    assert predictor(ground_truth.path).node_features is None
    settings = ["MODEL.PRECISION", "fp32"]
    describing = SceneGraphPredictor(trained, settings, features=True)
    head, read = describing.model.roi_heads.relation_head, {}
    for name, layer in (("nodes", head.object_head), ("edges", head.predicate_head.classifier)):
        layer.register_forward_pre_hook(
            lambda _, inputs, name=name: read.update({name: inputs[0].cpu()})
        )
    graph = describing(ground_truth.path, ground_truth.boxes)
    np.testing.assert_array_equal(graph.node_features, read["nodes"])
    distances = torch.cdist(torch.from_numpy(graph.edge_features), read["edges"], p=1)
    assert distances.amin(dim=1).max() < 1e-2
    assert len(distances.argmin(dim=1).unique()) == len(graph.pairs)
    assert len(graph.highlights(3).edge_features) == 3


def test_a_result_displays_in_a_notebook(predictor, ground_truth, image):
    changing = image.copy()
    graphs = predictor(ground_truth.path), predictor(changing)
    changing[:] = 0
    first, second = (np.array(Image.open(io.BytesIO(g._repr_jpeg_())), float) for g in graphs)
    assert abs(first - second).mean() < 5


def test_a_box_may_come_back_under_several_labels(barely_trained, image):
    settings = ["TEST.LABELS_PER_BOX", 3, "TEST.DETECTIONS_PER_IMAGE", 30]
    graph = SceneGraphPredictor(barely_trained, settings)(image)
    assert len(np.unique(graph.boxes, axis=0)) < len(graph.boxes) <= 30
    assert (graph.boxes[graph.pairs[:, 0]] != graph.boxes[graph.pairs[:, 1]]).any(axis=1).all()


def test_a_large_rotated_image_gives_upright_original_pixels(predictor, ground_truth, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    large = Image.open(ground_truth.path).resize((9 * ground_truth.width, 9 * ground_truth.height))
    large.rotate(90, expand=True).save(tmp_path / "large.jpg", exif=exif)
    graph = predictor(tmp_path / "large.jpg")
    assert (graph.width, graph.height) == large.size
    assert pairwise_iou(Boxes(9 * ground_truth.boxes), Boxes(graph.boxes)).amax(dim=1).min() > 0.6


def test_given_boxes_keep_their_order_and_values(predictor, ground_truth):
    boxes = [*ground_truth.boxes.tolist(), [7.123456789, 7, 7.123456789, 7], [-9, 100, 200, 135]]
    labels = [None] * len(ground_truth.boxes) + ["Circle", "square"]
    graph = predictor(ground_truth.path, boxes, labels)
    assert graph.boxes.tolist() == boxes
    assert graph.labels == [*ground_truth.labels, "circle", "square"]
    assert graph.object_scores[-2:].tolist() == [1, 1]


def test_given_scores_are_kept_and_the_input_is_not_changed(predictor, ground_truth, image):
    boxes, scores = Boxes(2 * ground_truth.boxes), torch.rand(len(ground_truth.boxes))
    given = Instances((256, 384), pred_boxes=boxes.clone(), scores=scores)
    item = {"image": torch.tensor(image.copy()).permute(2, 0, 1), "height": 256, "width": 384}
    instances = predictor.model([item | {"given_objects": given}])[0]["instances"].to("cpu")
    assert torch.equal(instances.scores, scores)
    assert torch.equal(instances.pred_boxes.tensor, boxes.tensor)
    assert torch.equal(given.pred_boxes.tensor, boxes.tensor)


@pytest.mark.parametrize("boxes", [[], [[5, 5, 40, 40]]])
@pytest.mark.parametrize("labelled", [True, False])
def test_too_few_boxes_give_an_empty_graph(predictor, image, boxes, labelled):
    graph = predictor(image, boxes, ["circle"] * len(boxes) if labelled else None)
    assert (len(graph.boxes), graph.pairs.shape, graph.predicates) == (len(boxes), (0, 2), [])


@pytest.mark.parametrize("size", [(128, 192), (1, 1)])
def test_no_detections_give_an_empty_graph(trained, size):
    cfg = override(config_from_checkpoint(trained), {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.9})
    instances = DefaultPredictor(cfg)(np.full((*size, 3), 240, np.uint8))["instances"]
    assert (len(instances), instances.pred_relations.pairs.shape) == (0, (0, 2))


@pytest.mark.parametrize(
    ("boxes", "labels", "message"),
    [
        ([[1, 2, 3]], None, r"must be \(N, 4\)"),
        ([[9, 9, 1, 1]], None, "inverted"),
        ([[1, 1, 9, 9]], ["sqare"], r"nearest are \['square'"),
        ([[1, 1, 9, 9]], ["CIRLCE"], r"nearest are \['circle'"),
        ([[1, 1, 9, 9]], [], "1 boxes, but 0 labels"),
        ([[1, 1, 9, 9]] * 1001, None, "the limit is 1000"),
    ],
)
def test_bad_boxes(predictor, image, boxes, labels, message):
    with pytest.raises(GPSNetError, match=message):
        predictor(image, boxes, labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MODEL.WEIGHTS": ""}, "relation head is untrained"),
        ({f"{HEAD}.NUM_PREDICATES": 7}, "does not match"),
        ({"MODEL.ROI_HEADS.NUM_CLASSES": 5}, "another shape"),
        ({f"{HEAD}.PREDICATE.PRIOR": "softened"}, "PRIOR 'log', not 'softened'"),
        ({f"{HEAD}.CONTEXT.NAME": ""}, "CONTEXT.NAME 'DMP', not ''"),
        ({"MODEL.TIMM.NAME": "resnet18"}, "such as backbone"),
        ({"INPUT.FORMAT": "BGR"}, "INPUT.FORMAT"),
    ],
)
def test_an_untrained_or_mismatched_head_is_an_error(barely_trained, image, settings, message):
    cfg = override(config_from_checkpoint(barely_trained), settings)
    with pytest.raises(GPSNetError, match=message):
        DefaultPredictor(cfg)(image)


def test_a_task_that_was_not_trained_is_an_error(tmp_path, image):
    train(shapes_config(tmp_path, {f"{HEAD}.TRAIN_PROTOCOLS": ("PredCls",)}))
    predictor = SceneGraphPredictor(tmp_path / "model_final.pth")
    assert len(predictor(image, [[1, 1, 9, 9]] * 2, ["circle"] * 2).pairs) == 2
    with pytest.raises(GPSNetError, match="not trained for sgdet"):
        predictor(image)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["fp32", "auto", "bf16"])
def test_devices_and_precisions_agree(trained, ground_truth, device, precision):
    exact, other = (
        SceneGraphPredictor(trained, ["MODEL.DEVICE", d, "MODEL.PRECISION", p])(ground_truth.path)
        for d, p in (("cpu", "fp32"), (device, precision))
    )
    np.testing.assert_allclose(other.relation_scores[:5], exact.relation_scores[:5], atol=0.05)
    sure = exact.boxes[exact.object_scores > 0.5]
    assert pairwise_iou(Boxes(sure), Boxes(other.boxes)).amax(dim=1).min() > 0.85
