"""The layers of label-graph inference, and its metrics."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gpsnet_d2.label_graph.classification.evaluator import average_precision, layer_metrics
from gpsnet_d2.label_graph.classifier import reveal
from gpsnet_d2.label_graph.sinn import EdgeLinear, Evidence, LabelInference
from tests.helpers import random_label_graph
from tests.oracles import label_inference as plain


def trained(seed, kind, residual):
    graph = random_label_graph(np.random.default_rng(seed))
    module = LabelInference(graph, kind, residual=residual).double()
    weights = list(module.parameters())
    if weights:
        optimizer = torch.optim.AdamW(weights, 0.03)
        for _ in range(15):
            inputs = torch.randn(16, len(graph.labels), dtype=torch.float64)
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(module(inputs), torch.rand_like(inputs)).backward()
            optimizer.step()
    return graph, module


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("form", ["logistic", "top_down", "binn", "sinn", "residual"])
def test_the_layers_equal_the_equations(seed, form):
    graph, module = trained(seed, form.replace("residual", "sinn"), form == "residual")
    inputs = torch.randn(1, len(graph.labels), dtype=torch.float64)
    given = torch.tensor([-1, -1, -1, 0, 1])[torch.randint(5, inputs.shape)]
    shares = given.double().clamp(0.005, 0.995)
    observed = torch.where(given < 0, inputs, (shares / (1 - shares)).log())
    x, known = ([t.tolist() for t in row[0].split(graph.sizes)] for row in (observed, given))
    w = {name: weight.tolist() for name, weight in module.network.named_parameters()}
    expected = {
        "logistic": lambda: x,
        "top_down": lambda: plain.top_down(graph, w, x),
        "binn": lambda: plain.bidirectional(graph, w, x, signed=False),
        "sinn": lambda: plain.bidirectional(graph, w, x, signed=True),
        "residual": lambda: plain.residual(graph, w, x, known),
    }[form]()
    expected = torch.where(given < 0, torch.from_numpy(np.concatenate(expected)), observed)
    for training in (True, False):
        torch.testing.assert_close(
            module.train(training)(inputs, given), expected, atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("residual", [False, True])
def test_after_training_no_weight_acts_off_the_edges(seed, residual):
    graph, module = trained(seed, "sinn", residual)
    network, last = module.eval().network, len(graph.sizes) - 1
    if residual:
        parts = [(part, graph.signs(t, t + 1)) for t, part in enumerate(network.up)]
        parts += [(part, graph.signs(t + 1, t)) for t, part in enumerate(network.down)]
        parts += [(part, graph.within[int(t)]) for t, part in network.within.items()]
    else:
        parts = []
        for one, order in ((network.down, range(last + 1)), (network.up, range(last, -1, -1))):
            signs = [graph.within[t] + np.eye(graph.sizes[t]) for t in order]
            signs += [graph.signs(t, order[n]) for n, t in enumerate(order[1:])]
            for message, edges in zip([*one.within, *one.between], signs, strict=True):
                parts += [(message.positive, edges > 0), (message.negative, edges < 0)]
        parts = [(part, edges) for part, edges in parts if part]
    assert len(parts) == sum(isinstance(m, Evidence | EdgeLinear) for m in network.modules())
    for part, edges in parts:
        effects = torch.autograd.functional.jacobian(part, torch.randn(edges.shape[1]).double())
        assert ((effects != 0).numpy() == (edges != 0)).all()


def test_prediction_follows_weights_that_are_loaded_later():
    graph, module = trained(1, "sinn", True)
    inputs, other = (
        torch.randn(3, len(graph.labels)).double(),
        LabelInference(graph, "sinn").double().eval(),
    )
    with torch.no_grad():
        assert not torch.equal(other(inputs), module(inputs))
        other.load_state_dict(module.state_dict())
        assert torch.equal(other(inputs), module(inputs))


def test_extreme_activations_stay_finite():
    graph = random_label_graph(np.random.default_rng(0), layers=3)
    inputs = (1e4 * torch.randn(8, len(graph.labels))).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        logits = LabelInference(graph, "sinn")(inputs)
    logits.sum().backward()
    assert logits.isfinite().all()
    assert inputs.grad.isfinite().all()


def test_training_reveals_only_true_values_of_some_images():
    labels = torch.randint(-1, 2, (4000, 9)).float()
    given = reveal(labels, [2, 3, 4], 0.3)
    assert ((given == labels) | (given == -1)).all()
    assert 0.2 < (given >= 0).any(dim=1).float().mean() < 0.32
    assert (given >= 0).any(dim=0).all()


@pytest.mark.parametrize("seed", range(20))
def test_average_precision_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.integers(0, 8, 30).astype(float), rng.integers(-1, 2, 30)
    known = [(score, label) for score, label in zip(scores, labels, strict=True) if label >= 0]
    precisions = [np.mean([y for s, y in known if s >= score]) for score, true in known if true]
    assert math.isclose(average_precision(scores, labels), np.mean(precisions))


def test_the_metrics_of_a_small_case():
    scores = np.array([[4.0, 3, 2, 1, 0], [0, 1, 2, 3, 4]])
    labels = np.array([[1, 0, 0, 1, 0], [0, 0, 1, 0, 0]])
    assert layer_metrics(scores, labels) == pytest.approx(
        {
            "mAP": 100 * (1 + 1 / 2 + 1 / 2) / 3,
            "image_mAP": 100 * (3 / 4 + 1 / 3) / 2,
            "accuracy": 50,
            "P@3": 100 * 2 / 6,
            "R@3": 100 * 2 / 3,
        }
    )
