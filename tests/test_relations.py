import pytest
import torch
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances

from gpsnet_d2 import GPSNetError, Relations
from tests.helpers import random_boxes


def random_instances(count, first_name=0):
    edges = 3 * count
    relations = Relations(
        count,
        torch.randint(max(count, 1), (edges, 2)),
        torch.randint(5, (edges,)),
        torch.rand(edges).sort(descending=True).values,
    )
    names, boxes = torch.arange(count) + first_name, Boxes(random_boxes(count))
    return Instances((240, 320), names=names, pred_boxes=boxes, pred_relations=relations)


def edges(instances):
    relations = instances.pred_relations
    columns = (instances.names[relations.pairs], relations.predicates, relations.scores)
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("count", [1, 2, 9, 30])
def test_indexing_gives_the_induced_subgraph(count):
    instances = random_instances(count)
    mask, order = torch.rand(count) < 0.6, torch.randperm(count)
    for item in (
        mask,
        mask.numpy(),
        order,
        order[:5].tolist(),
        slice(1, None, 2),
        0,
        -1,
        order[:0],
    ):
        kept = instances[item]
        names = set(kept.names.tolist())
        assert edges(kept) == [edge for edge in edges(instances) if names.issuperset(edge[0])]


def test_cat_keeps_every_edge_best_first():
    parts = [random_instances(4), random_instances(0), random_instances(3, first_name=4)]
    expected = sorted((edge for part in parts for edge in edges(part)), key=lambda edge: -edge[2])
    assert edges(Instances.cat(parts)) == expected


def test_to_changes_only_the_scores_dtype():
    relations = random_instances(3).to("cpu").pred_relations.to(torch.float16)
    assert (relations.pairs.dtype, relations.scores.dtype) == (torch.int64, torch.float16)


def test_postprocessing_that_drops_a_box_drops_its_edges():
    instances = random_instances(6)
    instances.pred_boxes.tensor[2] = 5
    expected = [edge for edge in edges(instances) if 2 not in edge[0]]
    assert edges(detector_postprocess(instances, 480, 640)) == expected


def test_repeating_an_instance_is_refused():
    with pytest.raises(GPSNetError, match="selected twice"):
        random_instances(3)[[0, 0, 1]]
