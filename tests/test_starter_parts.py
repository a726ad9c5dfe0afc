"""What the starter's recipe adds: the layout prior, the neck and uniform matching."""

import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import register_scene_graph_dataset
from gpsnet_d2.datasets.shapes import VOCABULARY, predicate_between, write_shapes
from tests.helpers import HEAD, ready_model, shapes_config, training_step

DETECTOR = {
    "MODEL.BACKBONE.NAME": "build_timm_neck_backbone",
    "MODEL.PROPOSAL_GENERATOR.NAME": "UniformRPN",
    "MODEL.RPN.IN_FEATURES": ["c3"],
    "MODEL.ROI_HEADS.IN_FEATURES": ["c3"],
    "MODEL.ROI_BOX_HEAD.MEAN_OF": "trunk",
    "MODEL.NECK.CHANNELS": 32,
    "MODEL.ROI_HEADS.OBJECTNESS_POWER": 0.5,
}


def test_the_layout_prior_learns_direction_from_boxes_without_images(tmp_path):
    write_shapes(tmp_path, {"train": 60})
    for path in tmp_path.glob("images/*"):
        path.unlink()
    register_scene_graph_dataset("only_layouts", tmp_path / "train.jsonl")
    settings = {f"{HEAD}.PREDICATE.PRIOR": "layout"}
    without, prior = (
        ready_model(shapes_config(settings=settings | more)).cpu().roi_heads.relation_head.prior
        for more in ({}, {"DATASETS.LAYOUTS": ("only_layouts",)})
    )
    assert prior.predicate_counts.sum() > 2 * without.predicate_counts.sum()
    centre = torch.tensor([0.43, 0.4, 0.57, 0.6])
    for shift in ([0.25, 0], [-0.25, 0], [0, 0.3], [0, -0.3]):
        boxes = torch.stack([centre, centre + torch.tensor(shift * 2)])
        best = prior(torch.tensor([0]), torch.tensor([1]), boxes=boxes[None])[0, :-1].argmax()
        pixels = (boxes * torch.tensor([192, 128] * 2)).numpy()
        assert VOCABULARY.predicates[best] == predicate_between(*pixels)


def test_the_detector_trains_with_and_without_objects():
    cfg = shapes_config(settings=DETECTOR)
    model = ready_model(cfg)
    usual = DatasetCatalog.get("small_train")[0]
    empty = training_step(model, cfg, [usual | {"annotations": [], "relations": []}])
    assert empty["loss_rpn_loc"] == 0 < empty["loss_rpn_cls"]
    assert training_step(model, cfg, [usual])["loss_rpn_loc"] > 0
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_small_object_moves_as_many_anchors_as_a_large_one():
    rpn = ready_model(shapes_config(settings=DETECTOR)).cpu().proposal_generator
    anchors = rpn.anchor_generator([torch.empty(1, 1, 16, 24)])
    for box in ([50.0, 50, 58, 57], [31.0, 21, 98, 90]):
        deltas = torch.zeros(1, len(anchors[0]), 4, requires_grad=True)
        losses = rpn.losses(
            anchors, [torch.zeros(deltas.shape[:2])], None, [deltas], [torch.tensor([box])]
        )
        losses["loss_rpn_loc"].backward()
        assert deltas.grad.any(dim=2).sum() == rpn.matches
