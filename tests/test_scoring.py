import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from gpsnet_d2 import SceneGraph, write_graphs
from gpsnet_d2.graph.scene_graph import SceneGraphDataset, TopK
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.metrics import scorer as scorer_module
from gpsnet_d2.metrics.scorer import Scorer
from tests.helpers import REFERENCE, ROOT, gpsnet, random_graph, read_lines, score, write_lines
from tests.oracles import scoring as plain

METRICS = REFERENCE / "metrics"
GROUND_TRUTH, PREDICTIONS, TRAIN = (
    METRICS / f"{name}.jsonl" for name in ("truth", "predictions", "train")
)
EXPECTED = json.loads((METRICS / "expected.json").read_text())
VOCABULARY = Vocabulary(("a", "b"), ("p", "q", "r", "never"))


def metrics_of(ground_truth, predictions, protocol, **options):
    scorer = Scorer(SceneGraphDataset(ground_truth, VOCABULARY), [protocol], **options)
    scorer.add(predictions)
    return scorer.report(protocol).metrics


def random_case(seed, given_boxes=False):
    rng = np.random.default_rng(seed)
    ground_truth, predictions = [], []
    for name in map(str, range(12)):
        ground_truth.append(random_graph(rng, name, rng.integers(0, 9), rng.integers(0, 12)))
        count = len(ground_truth[-1].boxes) if given_boxes else rng.integers(0, 16)
        graph = random_graph(rng, name, count, rng.integers(0, 300), predicates="pqrz")
        if given_boxes:
            graph.boxes, graph.labels = ground_truth[-1].boxes, ground_truth[-1].labels
        graph.relation_scores = rng.integers(0, 40, len(graph.pairs)) / 40  # with many ties
        predictions.append(graph)
    return ground_truth, predictions


@pytest.mark.parametrize("protocol", EXPECTED)
def test_the_command_gives_the_reference_results(capsys, protocol):
    found = score(capsys, GROUND_TRUTH, PREDICTIONS, "--protocol", protocol, "--train", TRAIN)
    assert {key: found[key] for key in EXPECTED[protocol]} == pytest.approx(
        EXPECTED[protocol], abs=1e-4
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("matching", ["cover", "greedy"])
def test_recalls_equal_the_plain_loops(seed, matching):
    ground_truth, predictions = random_case(seed, given_boxes=seed % 2)
    greedy = matching == "greedy"
    expected = plain.vg_metrics(ground_truth, predictions, len(VOCABULARY.predicates), greedy)
    for task in ("relation", "phrase", "predicate")[: 2 + seed % 2]:
        for k, length in ((1, 50), (None, 50), (None, 100)):
            expected[f"{task}_R@{length}_k={k or 'all'}"] = plain.pooled_recall(
                ground_truth, predictions, k, length, task == "phrase", greedy, task == "predicate"
            )
    if seed % 2:
        expected["A@20"] = plain.pooled_recall(
            ground_truth, predictions, 1, 20, False, greedy, True
        )
    found = metrics_of(ground_truth, predictions, "vg", matching=matching)
    found |= metrics_of(ground_truth, predictions, "vrd", matching=matching)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert ("A@20" in found) == seed % 2


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_equals_the_plain_loop(seed):
    ground_truth, predictions = random_case(seed)
    found = metrics_of(ground_truth, predictions, "openimages")
    for kind in ("rel", "phr"):
        expected = [
            plain.average_precision(ground_truth, predictions, p, kind == "phr") for p in "pqr"
        ]
        assert [found[f"AP_{kind}-{p}"] for p in "pqr"] == pytest.approx(expected)
        assert found[f"mAP_{kind}"] == pytest.approx(sum(expected) / 4)


@pytest.mark.parametrize("protocol", EXPECTED)
def test_order_and_grouping_change_nothing(protocol, monkeypatch):
    ground_truth, predictions = random_case(0)
    expected = metrics_of(ground_truth, predictions, protocol)
    monkeypatch.setattr(scorer_module, "BATCH_ROWS", 1)
    assert metrics_of(ground_truth, predictions[::-1], protocol) == expected


def test_iou_is_inclusive_and_absent_predicates_count_as_zero():
    true = SceneGraph("x", "x", [[0, 0, 20, 20]] * 2, ["a", "b"], [[0, 1]], ["p"])
    found = metrics_of([true], [replace(true, boxes=[[7, 0, 27, 20]] * 2)], "vg")
    assert (found["R@20"], found["mR@20"], found["mR_present@20"]) == (100, 25, 100)
    assert (found["F@20"], found["absent_predicates"], found["R@20-p"]) == (40, 3, 100)


def test_head_body_and_tail_follow_the_training_counts():
    true = SceneGraph(
        "x", "x", [[0, 0, 9, 9]] * 2, ["a", "b"], [[0, 1]] * 4, ["p", "q", "r", "never"]
    )
    training = [replace(true, pairs=[[0, 1]] * 6, predicates=[*"rrrqq", "never"])]
    found = metrics_of(
        [true], [replace(true, pairs=[[0, 1]], predicates=["r"])], "vg", training=training
    )
    assert [found[f"mR_{group}@20"] for group in ("head", "body", "tail")] == [50, 0, 0]


def test_a_missing_prediction_scores_zero(capsys, tmp_path):
    lines = read_lines(PREDICTIONS)
    without = write_lines(tmp_path / "a.jsonl", *lines[1:])
    emptied = write_lines(tmp_path / "b.jsonl", lines[0] | {"relations": []}, *lines[1:])
    assert score(capsys, GROUND_TRUTH, without) == score(capsys, GROUND_TRUTH, emptied)
    assert "1 images have no prediction" in gpsnet(capsys, "score", GROUND_TRUTH, without)[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_name": "other.jpg"}, "p.jsonl:2: other.jpg is no image of the ground truth"),
        ({"file_name": "0.jpg"}, "p.jsonl:2: 0.jpg is predicted twice"),
        ({"width": 320}, "p.jsonl:2: the size is 320 x 640"),
        ({"objects": []}, "p.jsonl:2: relation 0 has subject"),
    ],
)
def test_bad_predictions_are_errors(capsys, tmp_path, change, message):
    first, second = read_lines(PREDICTIONS)[:2]
    path = write_lines(tmp_path / "p.jsonl", first, second | change)
    status, output, errors = gpsnet(capsys, "score", GROUND_TRUTH, path)
    assert (status, output) == (1, "")
    assert message in errors


def test_lines_pair_by_id_then_name_then_path(capsys, tmp_path):
    (tmp_path / "out").mkdir()
    ground_truth = [line | {"image_id": n} for n, line in enumerate(read_lines(GROUND_TRUTH))]
    predictions = read_lines(PREDICTIONS)
    predictions[0] |= {"image_id": "0", "file_name": "renamed.jpg"}
    predictions[2] |= {"file_name": "../2.jpg"}
    paths = (
        write_lines(tmp_path / "t.jsonl", *ground_truth),
        write_lines(tmp_path / "out/p.jsonl", *predictions),
    )
    assert score(capsys, *paths) == score(capsys, GROUND_TRUTH, PREDICTIONS)


def test_other_spellings_and_sizes_score_the_same(capsys, tmp_path):
    lines = read_lines(PREDICTIONS)
    for line in lines:
        line |= {"width": 1280, "height": 1280}
        for item in line["objects"]:
            item |= {"label": item["label"].title(), "box": [2 * value for value in item["box"]]}
        for relation in line["relations"]:
            relation["predicate"] = relation["predicate"].upper().replace(" ", "_")
    changed = write_lines(tmp_path / "p.jsonl", *lines)
    assert score(capsys, GROUND_TRUTH, changed) == score(capsys, GROUND_TRUTH, PREDICTIONS)


@pytest.mark.parametrize(
    ("cut", "kept", "left_out"),
    [
        (TopK(100, 1), "R@100", "ngR@20"),
        (TopK(50, 1), "R@50", "R@100"),
        (TopK(100, None), "ngR@100", "R@20"),
        (TopK(None, 2), "R@100", "ngR@20"),
        (TopK(100, 70), "ngR@100", "R@20"),
    ],
)
def test_metrics_that_the_top_k_limit_cannot_support_are_named(
    capsys, tmp_path, cut, kept, left_out
):
    ground_truth, predictions = random_case(0)
    write_graphs(tmp_path / "t.jsonl", ground_truth)
    write_graphs(tmp_path / "p.jsonl", (replace(graph, cuts=(cut,)) for graph in predictions))
    _, output, errors = gpsnet(
        capsys, "score", tmp_path / "t.jsonl", tmp_path / "p.jsonl", "--json"
    )
    assert kept in json.loads(output)
    assert left_out not in json.loads(output)
    assert f" {left_out}," in errors


def test_a_fixed_zero_shot_list_in_either_form(capsys, tmp_path):
    ground_truth, predictions = random_case(0)
    paths = tmp_path / "t.jsonl", tmp_path / "p.jsonl"
    for path, graphs in zip(paths, (ground_truth, predictions), strict=True):
        write_graphs(path, graphs)
    (tmp_path / "z.json").write_text(
        '[["a", "q", "b"], ["b", "q", "a"], ["a", "q", "a"], ["b", "q", "b"]]'
    )
    torch.save(torch.tensor([[1, 2, 2], [2, 1, 2], [1, 1, 2], [2, 2, 2]]), tmp_path / "z.pytorch")
    for name in ("z.json", "z.pytorch"):
        found = score(capsys, *paths, "--zero-shot", tmp_path / name)
        assert found["zR@50"] == pytest.approx(found["R@50-q"])


def test_a_vocabulary_sets_the_predicates_of_the_mean(capsys, tmp_path):
    plainly = score(capsys, GROUND_TRUTH, PREDICTIONS)
    predicates = [key.removeprefix("R@50-") for key in plainly if key.startswith("R@50-")]
    objects = sorted(
        {item["label"] for line in read_lines(GROUND_TRUTH) for item in line["objects"]}
    )
    listing = write_lines(
        tmp_path / "v.json", {"objects": objects, "predicates": [*predicates, "x"]}
    )
    found = score(capsys, GROUND_TRUTH, PREDICTIONS, "--vocabulary", listing)
    assert found["mR@50"] == pytest.approx(
        plainly["mR@50"] * len(predicates) / (len(predicates) + 1)
    )


def test_scoring_and_checking_do_not_import_torch():
    program = (
        "import sys; from gpsnet_d2.cli.main import main; "
        f"main(['score', {str(GROUND_TRUTH)!r}, {str(PREDICTIONS)!r}]); "
        f"main(['check', {str(GROUND_TRUTH)!r}]); "
        "sys.exit('torch' in sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert process.returncode == 0
    assert b"50.87" in process.stdout


@pytest.mark.parametrize("name", ["1.jpg", "./1.jpg", "/another/machine/1.jpg", "C:\\set\\1.jpg"])
def test_an_id_and_a_file_name_that_disagree_are_an_error(capsys, tmp_path, name):
    true_lines = [line | {"image_id": n} for n, line in enumerate(read_lines(GROUND_TRUTH))]
    prediction = read_lines(PREDICTIONS)[1] | {"image_id": 0, "file_name": name}
    paths = (
        write_lines(tmp_path / "t.jsonl", *true_lines),
        write_lines(tmp_path / "p.jsonl", prediction),
    )
    status, output, errors = gpsnet(capsys, "score", *paths)
    assert (status, output) == (1, "")
    assert "p.jsonl:1: the ids and the file names disagree" in errors
