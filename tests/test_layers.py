import numpy as np
import pytest
import torch

from gpsnet_d2.graph.scene_graph import TopK
from gpsnet_d2.layers import attention
from gpsnet_d2.layers.geometry import candidate_pairs, distinct_unions, pair_codes, union_boxes
from gpsnet_d2.layers.pooling import FeatureTable
from gpsnet_d2.layers.wide_linear import WideLinear
from gpsnet_d2.relations.gpsnet.dmp import DirectionAwareMessagePassing, GlobalContextMessagePassing
from gpsnet_d2.relations.gpsnet.nps import focal_loss, focusing_exponents, node_priorities
from gpsnet_d2.relations.pairs import PairGraph, UnionFeatures
from gpsnet_d2.relations.priors.counts import SparseCounts
from gpsnet_d2.relations.priors.frequency import FrequencyPrior
from gpsnet_d2.relations.ranking import adjust_for_tail, best_triplets, score_promising_pairs
from tests.helpers import REFERENCE, random_boxes
from tests.oracles.equations import stock_pool


def load(name):
    return {key: torch.from_numpy(value) for key, value in np.load(REFERENCE / name).items()}


def plain_unions(values):
    count, width = values.shape
    nothing = values.new_zeros(count, 1), values.new_zeros(width, 1)
    return UnionFeatures(values, torch.arange(count), *nothing)


def test_released_dmp_matches_the_authors_code():
    reference = load("dmp_released.npz")
    dmp = DirectionAwareMessagePassing(16, 16, released=True).double()
    names = {"subject": "W_s", "object": "W_o", "attention": "w_e", "message": "W_t3"}
    names |= {"transform.0": "W_t2", "transform.1": "norm", "transform.3": "W_t1"}
    weights = {
        f"{ours}.{kind}": reference[f"{theirs}.{kind}"]
        for ours, theirs in names.items()
        for kind in ("weight", "bias")
    }
    dmp.load_state_dict(weights | {"union.weight": torch.eye(16), "union.bias": torch.zeros(16)})
    graph = PairGraph(reference["image_of_node"].bincount().tolist(), reference["pairs"])
    refined = dmp(reference["nodes"], graph, plain_unions(reference["projected_union"]))
    torch.testing.assert_close(refined, reference["expected"])


def test_released_nps_matches_the_authors_code():
    reference = load("nps_released.npz")
    logits, pairs = reference["logits"].requires_grad_(), reference["relations"][:, :2]
    priorities = [
        node_priorities(pairs[pairs[:, 0] < 5], 5, released=True),
        node_priorities(pairs[pairs[:, 0] >= 5] - 5, 4, released=True),
    ]
    exponents = focusing_exponents(torch.cat(priorities).double(), mu=5)
    loss = focal_loss(logits, reference["classes"], exponents).mean()
    loss.backward()
    torch.testing.assert_close(loss, reference["expected_loss"])
    torch.testing.assert_close(logits.grad, reference["expected_grad"])


def test_priority_is_the_share_of_triplets():
    priorities = node_priorities(torch.tensor([[0, 1], [0, 1], [2, 0], [0, 0]]), 4)
    assert priorities.tolist() == [1, 0.5, 0.25, 0]
    expected = [0, 0.5**4 * np.log(2), 0.75**4 * np.log(4), 2]
    assert focusing_exponents(priorities, 4).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("detach", [True, False])
def test_nps_is_finite_at_its_edges(dtype, detach):
    logits = torch.tensor([[200.0, 0], [0, 200], [0, 0]] * 3, dtype=dtype, requires_grad=True)
    exponents = focusing_exponents(torch.tensor([0, 0.5, 1]).repeat_interleave(3), 4)
    losses = focal_loss(logits, torch.zeros(9, dtype=torch.int64), exponents, detach_weight=detach)
    losses.sum().backward()
    assert torch.isfinite(losses).all()
    assert torch.isfinite(logits.grad).all()


@pytest.mark.parametrize(
    "layer",
    [
        DirectionAwareMessagePassing(8, 4),
        DirectionAwareMessagePassing(16, 4, released=True),
        GlobalContextMessagePassing(8),
        GlobalContextMessagePassing(8, simplified=True),
    ],
)
def test_a_graph_gets_the_same_context_alone_and_in_a_batch(layer):
    sizes = [3, 0, 1, 6]
    nodes = torch.randn(sum(sizes), layer.message.in_features).split(sizes)
    pairs = [candidate_pairs(random_boxes(size), overlapping=True) for size in sizes]
    unions = [torch.randn(len(graph_pairs), 4) for graph_pairs in pairs]
    alone = [
        layer(x, PairGraph([len(x)], graph_pairs), plain_unions(u))
        for x, graph_pairs, u in zip(nodes, pairs, unions, strict=True)
    ]
    joined = torch.cat(
        [graph_pairs + sum(sizes[:number]) for number, graph_pairs in enumerate(pairs)]
    )
    together = layer(torch.cat(nodes), PairGraph(sizes, joined), plain_unions(torch.cat(unions)))
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("simplified", [True, False])
def test_gcmp_is_a_softmax_weighted_sum_of_the_neighbours(simplified):
    layer, x = GlobalContextMessagePassing(8, simplified=simplified), torch.randn(4, 8)
    graph = PairGraph([4], torch.tensor([[0, 1], [0, 3], [1, 0]]))
    refined = layer(x, graph, None)
    weights = layer.object_attention(x[[1, 3]]).softmax(dim=0)
    context = (weights * layer.message(x[[1, 3]])).sum(dim=0)
    torch.testing.assert_close(refined[0], x[0] + layer.transform(context))
    torch.testing.assert_close(refined[2], x[2] + layer.transform(torch.zeros(8)))


@pytest.mark.parametrize("strides", [(16,), (4, 8, 16, 32)])
@pytest.mark.parametrize(("size", "samples"), [(7, 2), (5, 1), (2, 3)])
def test_gathering_equals_roi_align(strides, size, samples):
    maps = [torch.randn(2, 3, 512 // s, 640 // s).double().requires_grad_() for s in strides]
    edge_cases = torch.tensor(
        [[0, 0, 640, 512], [-40, -40, 30, 700], [9, 9, 9, 9], [630, 0, 640, 3]]
    )
    boxes = torch.cat([random_boxes(40, 640, 512).double(), edge_cases])
    ours = FeatureTable(maps, strides).pool(boxes, torch.ones(len(boxes)), size, samples)
    theirs = stock_pool([level[1:] for level in maps], strides, boxes, size, samples).movedim(1, 3)
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(pooled, maps, upstream) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_bf16_gradients_do_not_stall_over_many_boxes():
    table = torch.zeros(1, 8, 1, 1, dtype=torch.bfloat16, requires_grad=True)
    boxes = torch.tensor([[0.0, 0, 4, 4]]).expand(2048, 4)
    FeatureTable([table], [4]).pool(boxes, torch.zeros(2048), 1, 1).sum().backward()
    assert table.grad.unique().tolist() == [2048]


def test_boxes_keep_their_precision_on_bf16_features():
    stripes = (torch.arange(256) % 2).bfloat16().expand(1, 1, 4, 256)
    box = torch.tensor([[897.9, 4, 901.9, 8]])  # bf16 would move it by 2 pixels: half a stripe
    pooled = FeatureTable([stripes], [4]).pool(box, torch.zeros(1), 1, 1)
    assert pooled.item() == pytest.approx(0.475, abs=0.01)


@pytest.mark.parametrize("rows", [(0,), (1,), (9,), (2, 5)])
@pytest.mark.parametrize("reduced", [False, True])
def test_a_wide_linear_predicts_as_it_trains(rows, reduced):
    layer, inputs = WideLinear(20_000, 500), torch.randn(*rows, 20_000)
    with torch.autocast("cpu", enabled=reduced):
        expected = layer(inputs)
        with torch.no_grad():
            torch.testing.assert_close(layer(inputs), expected)


def test_distinct_unions_are_distinct_and_complete():
    boxes = (random_boxes(12) / 40).round().repeat(2, 1)
    images = torch.arange(2).repeat_interleave(12)
    pairs = torch.cat([candidate_pairs(boxes[:12]), candidate_pairs(boxes[12:]) + 12])
    examples, index = distinct_unions(boxes, images, pairs)
    unions = torch.cat([union_boxes(*boxes[pairs].unbind(1)), images[pairs[:, :1]]], dim=1)
    assert torch.equal(unions[examples][index], unions)
    assert len(examples) == len(unions.unique(dim=0)) < len(pairs) / 2


def test_pair_codes_see_direction_and_survive_empty_boxes():
    boxes = torch.tensor([[0.1, 0.1, 0.3, 0.3], [0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5]])
    codes = pair_codes(boxes, candidate_pairs(boxes))
    assert torch.isfinite(codes).all()
    assert not torch.allclose(codes[0], codes[1])


def random_entries():
    limits = (3, 4, 4, 3, 5)
    return torch.stack([torch.randint(limit, (60,)) for limit in limits], dim=1)


def test_the_log_prior_of_a_fold_is_that_of_the_other_folds():
    entries = random_entries()
    whole, rest = FrequencyPrior(4, 2, "log"), FrequencyPrior(4, 2, "log")
    whole.fill(entries, 3)
    rest.fill(entries[entries[:, 0] != 1], 3)
    subjects, objects = torch.cartesian_prod(torch.arange(4), torch.arange(4)).T
    held_out = whole(subjects, objects, torch.ones_like(subjects))
    torch.testing.assert_close(held_out, rest(subjects, objects))
    torch.testing.assert_close(held_out.exp().sum(dim=1), torch.ones(16))
    assert not torch.allclose(held_out, whole(subjects, objects))


def test_a_loaded_prior_predicts_as_the_filled_one():
    filled, loaded = FrequencyPrior(4, 2, "log"), FrequencyPrior(4, 2, "log")
    filled.fill(random_entries(), 3)
    loaded.load_state_dict(filled.state_dict())
    classes = torch.arange(4)
    torch.testing.assert_close(loaded(classes, classes.flip(0)), filled(classes, classes.flip(0)))


def test_sparse_counts_equal_a_dense_table():
    rows, columns, amounts = torch.randint(30, (200,)), torch.randint(7, (200,)), torch.rand(200)
    dense = torch.zeros(40, 7).index_put((rows, columns), amounts, accumulate=True)
    wanted = torch.randint(40, (90,))
    for count in (0, 90):
        found = SparseCounts(rows, columns, amounts, 7)(wanted[:count])
        torch.testing.assert_close(found, dense[wanted[:count]])


def test_a_loaded_prior_keeps_its_counts_and_counts_nothing_twice():
    old, new = torch.tensor([[0, 1, 2, 0, 5]]), torch.tensor([[1, 3, 3, 1, 2]])
    prior = FrequencyPrior(4, 2, "log")
    prior.fill(old, 3)
    for _ in range(2):  # fine-tuning, then resuming it
        prior.load_state_dict(prior.state_dict())
        prior.fill(new, 3)
        assert prior.counts.tolist() == [[1, 2, 0, 5], [3, 3, 1, 2]]


@pytest.mark.parametrize("released", [False, True])
def test_priorities_in_a_batch_are_those_of_each_graph(released):
    sizes = [4, 0, 6, 2]
    pairs = [
        torch.randint(max(size, 1), (count, 2))
        for size, count in zip(sizes, [5, 0, 9, 0], strict=True)
    ]
    alone = [node_priorities(*both, released=released) for both in zip(pairs, sizes, strict=True)]
    joined = torch.cat([part + sum(sizes[:number]) for number, part in enumerate(pairs)])
    graphs = torch.repeat_interleave(torch.tensor(sizes))
    together = node_priorities(joined, sum(sizes), graphs=graphs, released=released)
    torch.testing.assert_close(together, torch.cat(alone))


def test_logit_adjustment_moves_mass_to_rare_predicates_only():
    probabilities, counts = torch.tensor([[0.4, 0.1, 0.1]]), torch.tensor([100.0, 1, 0])
    adjusted = adjust_for_tail(probabilities, counts, 0.5)
    torch.testing.assert_close(adjusted, torch.tensor([[0.04, 0.1, 0.01]]) * 4)
    torch.testing.assert_close(adjust_for_tail(adjusted, counts, -0.5), probabilities)


@pytest.mark.parametrize("depth", [1, 2, None])
def test_pruning_skips_pairs_and_changes_nothing(depth):
    scores, pairs = torch.rand(120) ** 3, candidate_pairs(random_boxes(120))
    probabilities = torch.randn(len(pairs), 6).softmax(dim=1)[:, :-1]
    asked = []

    def classify(rows):
        asked.extend(rows.tolist())
        return probabilities[rows]

    rows, kept = score_promising_pairs(scores[pairs].prod(dim=1), classify, 100)
    pruned = best_triplets(pairs[rows], kept, scores, TopK(100, depth))
    every = scores[pairs].prod(dim=1, keepdim=True) * probabilities
    expected = every.topk(depth or 5).values.flatten().topk(100).values
    torch.testing.assert_close(pruned.scores, expected)
    products = (
        scores[pruned.pairs].prod(dim=1) * pruned.probabilities[range(100), pruned.predicates]
    )
    torch.testing.assert_close(products, expected)
    assert len(asked) < len(pairs) / 2


def test_attention_by_head_equals_the_fused_kernel(monkeypatch):
    attend = torch.nn.functional.scaled_dot_product_attention
    parts, calls = torch.randn(3, 2, 4, 9, 8).bfloat16(), []
    by_head = attention.attend_by_head
    monkeypatch.setattr(attention, "attend_by_head", lambda *x: calls.append(1) or by_head(*x))
    for options in ({"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}, {"scale": 2.0}):
        with attention.AttentionByHead():
            ours = attend(*parts, **options)
        torch.testing.assert_close(ours, attend(*parts, **options), atol=0.03, rtol=0)
    assert len(calls) == 1
