"""Checkpoints that released versions wrote still give the outputs that they gave then."""

import numpy as np
import pytest
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor

from gpsnet_d2 import SceneGraphPredictor, config_from_checkpoint, read_graphs
from tests.helpers import RELEASED

# Of the four given boxes, by their place. The model labels the others.
GIVEN_LABELS = {"sgcls": [], "predcls": [0, 1, 2, 3], "mixed": [1]}


@pytest.mark.parametrize("architecture", ["neck", "mask"])
def test_a_released_checkpoint_gives_the_same_graphs(architecture):
    """`neck` also has `UniformRPN`, the layout prior and label graphs."""
    folder = RELEASED / architecture
    for expected in read_graphs(folder / "graphs.jsonl"):
        tau = 0.5 if expected.image_id == "adjusted" else 0
        predictor = SceneGraphPredictor(folder / "model.pth", ["TEST.TAIL_TAU", tau])
        if expected.image_id in GIVEN_LABELS:
            places = GIVEN_LABELS[expected.image_id]
            labels = [expected.labels[n] if n in places else None for n in range(4)]
            if (architecture, expected.image_id) == ("neck", "mixed"):
                labels[2] = "four-sided"
            graph = predictor(expected.path, expected.boxes, labels)
        else:
            graph = predictor(expected.path)
        assert graph.labels == expected.labels
        assert graph.triplets()[:10] == expected.triplets()[:10]
        np.testing.assert_allclose(graph.boxes, expected.boxes, atol=0.01)
        np.testing.assert_allclose(graph.object_scores, expected.object_scores, atol=1e-4)
        np.testing.assert_allclose(graph.relation_scores, expected.relation_scores, atol=1e-4)


def test_a_released_mask_rcnn_gives_the_same_masks():
    predictor = DefaultPredictor(config_from_checkpoint(RELEASED / "mask/model.pth"))
    masks = predictor(read_image(str(RELEASED / "shapes.png"), "BGR"))["instances"].pred_masks
    expected = np.load(RELEASED / "mask/masks.npz")["masks"]
    assert masks.shape == expected.shape
    assert (masks.cpu().numpy() != expected).sum() < 0.002 * expected.sum()
