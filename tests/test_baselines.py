"""Motifs, the Transformer head, PE-Net and TDE."""

import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import GPSNetError, SceneGraphPredictor
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.layers.running_mean import RunningMean
from gpsnet_d2.relations.model import choose_labels
from gpsnet_d2.relations.records import ObjectBatch
from gpsnet_d2.tasks import Task
from tests.helpers import (
    HEAD,
    REFERENCE,
    ROOT,
    SMALL_RUN,
    as_words,
    override,
    ready_model,
    relation_model,
    run_script,
    shapes_config,
    small_config,
    training_step,
    write_manuals_own_model,
)
from tests.seeded import CLASSES, every_pair, seeded_baseline, seeded_graphs, training_case

NAMES = ["Motifs", "CausalMotifs", "Transformer", "PENet"]
RELEASED = np.load(REFERENCE / "baselines_released.npz")


def assert_released(key, values):
    np.testing.assert_allclose(values.detach(), RELEASED[key], rtol=1e-4, atol=2e-5, err_msg=key)


@torch.no_grad()
def predict(model, graphs):
    """The object logits, and the predicate logits of every pair."""
    batch = ObjectBatch(graphs)
    encoded = model.eval().encode_objects(batch)
    pairs = every_pair(batch, choose_labels(encoded.logits, batch.given_classes))
    return encoded.logits, model.predict_pairs(batch, encoded, pairs)


@pytest.mark.parametrize("task", [Task.PREDCLS, Task.SGCLS])
@pytest.mark.parametrize("name", NAMES)
def test_logits_are_the_released_codes(name, task):
    objects, predicates = predict(seeded_baseline(name), seeded_graphs(task, [6]))
    assert_released(f"{name}/{task.value}/predicates", predicates[::2])
    if task is Task.SGCLS:
        assert_released(f"{name}/sgcls/objects", objects)


def test_tde_is_the_released_codes():
    model = seeded_baseline("CausalMotifs", ["TEST.TDE", True])
    _, effects = predict(model, seeded_graphs(Task.SGCLS, [6]))
    assert_released("CausalMotifs/tde/predicates", effects[::2])


@pytest.mark.parametrize("name", NAMES)
def test_losses_and_gradients_are_the_released_codes(name):
    model = seeded_baseline(name)
    batch, classes, predicates = training_case()
    batch.true_classes = classes
    encoded = model.encode_objects(batch)
    assert_released(f"{name}/training/objects", encoded.logits)

    # The released Transformer reads its prior at the predicted labels, even in training.
    known = torch.where((classes < CLASSES) & (name != "Transformer"), classes, -1)
    pairs = every_pair(batch, choose_labels(encoded.logits, known))
    weights = torch.full((len(predicates),), 1 / len(predicates))
    losses = model.predicate_losses(encoded, pairs, predicates, weights)
    prefix = f"{name}/training/"
    assert {prefix + key for key in losses} == {
        x for x in RELEASED if x.startswith(f"{prefix}loss")
    }
    for key, loss in losses.items():
        assert_released(prefix + key, loss)
    sum(losses.values()).backward()
    embedding = model.predicate_embedding if name == "PENet" else model.label_embedding
    assert_released(f"{prefix}gradient", embedding.weight.grad)


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_is_encoded_alike_alone_and_in_a_batch(name):
    model = seeded_baseline(name).eval()
    graphs = seeded_graphs(Task.SGCLS, [3, 0, 5, 1, 3])
    together = model.encode_objects(ObjectBatch(graphs)).features
    alone = [model.encode_objects(ObjectBatch([graph])).features for graph in graphs]
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.parametrize(("appearance", "precision"), [(True, "bf16"), (False, "fp32")])
@pytest.mark.parametrize("name", NAMES)
def test_every_task_trains_every_weight_and_predicts(name, appearance, precision):
    """DDP hangs if a rank leaves a weight unused, even on an image without objects."""
    settings = {f"{HEAD}.NAME": name, f"{HEAD}.APPEARANCE": appearance, "TEST.FEATURES": True}
    cfg = shapes_config(settings=settings | {"MODEL.PRECISION": precision})
    model, usual = ready_model(cfg), DatasetCatalog.get("small_train")[0]
    empty = usual | {"annotations": [], "relations": []}
    stage = model.roi_heads.relation_stage
    every_task = stage.train_tasks
    for tasks, records in (([Task.PREDCLS], [empty]), (every_task, [usual, empty])):
        stage.train_tasks = tasks
        model.zero_grad()
        training_step(model, cfg, records)
        assert not [key for key, weight in stage.model.named_parameters() if weight.grad is None]

    image = torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    for stage.model.uses_tde in (False, True):
        with torch.no_grad():
            relations = model.eval()([{"image": image}])[0]["instances"].pred_relations
        assert len(relations.pairs) == len(relations.features) > 0
        assert relations.scores.isfinite().all()


@pytest.mark.parametrize("name", ["motifs", "causal_motifs", "transformer", "penet"])
def test_a_baseline_learns_layouts_and_its_checkpoint_does_tde(name, tmp_path):
    settings = {"SOLVER.MAX_ITER": 60, "SOLVER.IMS_PER_BATCH": 8, "DATASETS.TEST": ("small_test",)}
    results = train(small_config(f"layouts/{name}", tmp_path, settings | {f"{HEAD}.NODE_DIM": 32}))
    assert results["predcls/vg"]["R@20"] > 60

    graph = load_registered("small_test").graphs[0]
    scores = []
    for tde in (False, True):
        predictor = SceneGraphPredictor(tmp_path / "model_final.pth", ["TEST.TDE", tde])
        scores.append(predictor(None, graph.boxes, graph.labels, size=(192, 128)).relation_scores)
    assert not np.allclose(*scores, atol=0.01)


@pytest.mark.parametrize("prior", ["softened", "log"])
def test_tde_takes_away_what_average_objects_would_give(prior):
    cfg = small_config("layouts/gpsnet", settings={f"{HEAD}.PREDICATE.PRIOR": prior})
    model = ready_model(cfg)
    training_step(model, cfg)
    head = relation_model(model)
    graphs = seeded_graphs(Task.PREDCLS, [4])
    graphs[0].logits, graphs[0].given_classes = torch.zeros(4, 5), torch.arange(4)
    _, actual = predict(head, graphs)
    head.uses_tde = True
    _, effects = predict(head, graphs)

    head.uses_tde = False
    mean = head.mean_object.running_mean
    head.context[-1].register_forward_hook(lambda *_: mean.expand(4, -1))
    if prior == "log":
        classes = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        totals = head.prior.pair_counts(*classes.T).sum(dim=0) + 1
        head.prior.register_forward_hook(lambda *_: (totals / totals.sum()).log())
    _, counterfactual = predict(head, graphs)
    torch.testing.assert_close(effects, actual - counterfactual)


def test_tde_is_refused_where_it_cannot_work():
    graph = load_registered("small_test").graphs[0]
    predictor = SceneGraphPredictor(ROOT / "tests/released/1/model.pth", ["TEST.TDE", True])
    with pytest.raises(GPSNetError, match=r"TEST\.TDE needs the mean features"):
        predictor(graph.path, graph.boxes, graph.labels)

    model = seeded_baseline("Motifs", ["TEST.TDE", True])
    model.mean_object.update(torch.zeros(1, 16))
    model.score_pairs = lambda encoded, pairs: pairs.boxes.flatten(1)
    with pytest.raises(GPSNetError, match=r"TEST\.TDE does not suit"):
        predict(model, seeded_graphs(Task.PREDCLS, [3]))


def test_a_running_mean_forgets_early_steps_and_skips_empty_ones():
    mean = RunningMean()
    for step in range(100):
        mean.update(torch.full((3, 2), 50.0 if step < 20 else 1.0))
    mean.update(torch.empty(0, 2))
    loaded = RunningMean()
    loaded.load_state_dict(mean.state_dict())
    torch.testing.assert_close(loaded.running_mean, torch.ones(2), atol=1e-3, rtol=0)
    assert loaded.steps == 101


def test_fine_tuning_keeps_the_rows_of_every_name():
    for name in NAMES:
        model = seeded_baseline(name)
        named = [
            f"{path}.{start}"
            for path, module in model.named_modules()
            for start in getattr(module, "named_rows", dict)()
        ]
        for key, weight in model.named_parameters():
            has_names = weight.ndim > 0 and len(weight) in (CLASSES + 1, model.num_predicates + 1)
            assert has_names == key.startswith(tuple(named)), key


def with_word_vectors(path, text):
    path.write_bytes(text.encode())
    settings = {"MODEL.WORD_VECTORS": str(path), f"{HEAD}.BASELINE.EMBED_DIM": 2}
    cfg = small_config("layouts/penet", settings=settings)
    return cfg, relation_model(ready_model(cfg))


@pytest.mark.parametrize(
    "text",
    [
        "circle 1 2\nleft 1 0\nof 0 3\n",
        "\ufeffCircle\t1\t2\r\n\r\nleft 1 0 \r\nof 0 3\r\ncircle 5 5",
    ],
)
def test_embeddings_start_from_word_vectors(text, tmp_path):
    cfg, model = with_word_vectors(tmp_path / "glove.txt", text)
    circle = cfg.MODEL.OBJECT_NAMES.index("circle")
    assert model.label_embedding.weight[circle].tolist() == [1, 2]
    left_of = cfg.MODEL.PREDICATE_NAMES.index("left of")
    assert model.predicate_embedding.weight[left_of].tolist() == [0.5, 1.5]


def test_a_checkpoint_needs_no_word_vectors(tmp_path):
    cfg, _ = with_word_vectors(tmp_path / "glove.txt", "circle 1 2")
    train(override(cfg, {"OUTPUT_DIR": str(tmp_path / "run")}))
    (tmp_path / "glove.txt").unlink()
    predictor = SceneGraphPredictor(tmp_path / "run/model_final.pth")
    graph = load_registered("small_test").graphs[0]
    assert predictor(None, graph.boxes, graph.labels, size=(192, 128)).triplets()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the 1 2\ncircle 1 2 3", "line 2: 'circle' has 3 numbers"),
        ("circle 1,0 2,0", "line 1: only numbers"),
        ("circle nan 1", "line 1: a number is not finite"),
        ("", "no word"),
    ],
)
def test_bad_word_vectors_are_refused(text, message, tmp_path):
    with pytest.raises(GPSNetError, match=f"glove.txt.*{message}"):
        with_word_vectors(tmp_path / "glove.txt", text)


def test_the_manuals_own_model_trains_and_predicts(tmp_path, shapes):
    """In processes of their own, which know the model only through --import."""
    module = write_manuals_own_model(tmp_path)
    settings = SMALL_RUN | {
        "DATASETS.TRAIN": shapes,
        f"{HEAD}.NAME": "TransE",
        "OUTPUT_DIR": tmp_path / "run",
    }
    options = as_words(settings)
    arguments = ["--import", module, "--config-file", "configs/shapes.yaml", *options]
    training = run_script("train_net.py", *arguments)
    assert training.returncode == 0, training.stderr
    assert '"loss_translation"' in (tmp_path / "run/metrics.json").read_text()

    image = load_registered("small_test").graphs[0].path
    arguments = ["--weights", tmp_path / "run/model_final.pth", "--output", tmp_path / "out"]
    prediction = run_script("gpsnet", "predict", image, "--import", module, *arguments)
    assert prediction.returncode == 0, prediction.stderr
    assert json.loads((tmp_path / "out/graphs.jsonl").read_text())["relations"]
