"""Pictures and exports."""

import csv
import io
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor

from gpsnet_d2 import SceneGraph, read_graphs, write_graphs
from gpsnet_d2.graph.highlights import highlights
from gpsnet_d2.visualization import report
from gpsnet_d2.visualization.picture import draw_graph
from gpsnet_d2.visualization.placement import place
from gpsnet_d2.visualization.styles import COLOURS
from tests.helpers import content, files_in, gpsnet, random_graph

AWKWARD = ["=cmd|' /C calc'!A0", '<b>"x"\\N &amp; {y}</b>', "фото, é\n2"]


@pytest.fixture
def awkward():
    boxes = [[-5, 0, 10, 10], [5, 5, 20, 20], [1, 1, 2, 2]]
    graph = SceneGraph(
        'a "1".jpg', "a.jpg", boxes, AWKWARD, [[0, 1], [1, 2], [0, 1]], ["+on", "->", "by"]
    )
    graph.object_scores, graph.relation_scores = (
        np.array([1, np.nan, 0.5]),
        np.array([0.9, 0.5, 0.001]),
    )
    return graph


def test_highlights_are_confident_and_distinct():
    objects = [
        ("person", [0, 0, 100, 200]),
        ("jacket", [0, 10, 100, 190]),
        ("coat", [0, 10, 100, 190]),  # the jacket under another label
        ("person", [5, 0, 95, 100]),  # half of the person
        ("horse", [90, 50, 300, 250]),
        ("person", [300, 0, 400, 200]),
    ]
    rows = [
        (0, 1, 0.9),
        (0, 2, 0.8),
        (1, 0, 0.7),
        (3, 4, 0.6),
        (0, 4, 0.5),
        (5, 0, 0.4),
        (5, 4, 0.05),
    ]
    labels, boxes = zip(*objects, strict=True)
    graph = SceneGraph("a", "a", boxes, labels, [row[:2] for row in rows], list("abcdefg"))
    graph.object_scores, graph.relation_scores = np.full(6, 0.95), np.array(rows)[:, 2]
    assert highlights(graph).predicates == ["a", "e", "f"]
    graph.object_scores[:] = 1
    assert highlights(graph).predicates == ["a", "b", "d", "e", "f"]


@pytest.mark.parametrize("seed", range(25))
def test_no_two_nodes_of_a_layout_overlap(seed):
    rng = np.random.default_rng(seed)
    pairs = [rng.choice(8, 2, replace=False) for _ in range(rng.integers(1, 11))]
    used, pairs = np.unique(pairs, return_inverse=True)
    edges = []
    for node, (subject, object_) in enumerate(pairs.reshape(-1, 2).tolist(), len(used)):
        edges += [(subject, node), (node, object_)]
    widths = rng.uniform(30, 150, len(used) + len(edges) // 2)
    sizes = np.column_stack([widths, np.full_like(widths, 24)])
    centres = place(sizes, edges)
    touching = (abs(centres[:, None] - centres) < (sizes[:, None] + sizes) / 2).all(axis=2)
    assert touching.sum() == len(sizes)
    assert (centres - sizes / 2).min() > -1e-6


@pytest.mark.parametrize("seed", range(10))
def test_any_true_graph_can_be_drawn(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, "a", boxes=seed, relations=5 * seed, labels=["a" * 300, "b\nc", None])
    picture = np.array(draw_graph(np.zeros((rng.integers(1, 40), 40, 3), np.uint8), graph))
    assert picture[:, 800:].min() < 150  # there is something beside the image


def test_a_confident_object_without_relations_is_drawn():
    graph = SceneGraph(
        "a", "a", [[100, 100, 300, 300], [500, 100, 700, 300]], ["dog", "cat"], [], []
    )
    graph.object_scores, graph.relation_scores = np.array([0.95, 0.001]), np.array([])
    picture = np.array(draw_graph(np.zeros((600, 800, 3), np.uint8), graph))
    assert tuple(picture[200, 101]) == ImageColor.getrgb(COLOURS[0])
    assert not picture[:600, 400:800].any()


def test_threads_draw_the_same_pictures():
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, "a", labels=[f"x{n}", f"y{n}"]) for n in range(8)]

    def draw(graph):
        return draw_graph(np.zeros((30, 40, 3), np.uint8), graph).tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(draw, graphs))
    assert together == [draw(graph) for graph in graphs]


def test_networkx(awkward):
    graph = awkward.to_networkx()
    assert graph.nodes[1] == {"label": AWKWARD[1], "box": [5, 5, 20, 20]}
    assert list(graph[0][1].values()) == [
        {"predicate": "+on", "score": 0.9},
        {"predicate": "by", "score": 0.001},
    ]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_names_as_they_are(awkward):
    svg = subprocess.check_output(["dot", "-Tsvg"], input=awkward.to_dot().encode())
    shown = {node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert shown == {*AWKWARD[:2], *AWKWARD[2].split("\n"), *awkward.predicates}


def test_the_export_command(awkward, capsys, tmp_path):
    graphs = tmp_path / "graphs.jsonl"
    write_graphs(graphs, [awkward, awkward])
    assert gpsnet(capsys, "export", graphs, tmp_path / "a.CSV")[0] == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.CSV").read_text("utf-8-sig"))))
    assert len(rows) == 6
    first = [
        rows[0][key] for key in ("subject", "predicate", "object", "subject_x1", "object_score")
    ]
    assert first == [f"'{AWKWARD[0]}", "'+on", AWKWARD[1], "-5.0", ""]
    assert rows[1]["object"] == AWKWARD[2]
    assert "--overwrite" in gpsnet(capsys, "export", graphs, tmp_path / "a.CSV")[2]
    assert gpsnet(capsys, "export", graphs, tmp_path / "a.dot", "--confident")[0] == 0
    assert (tmp_path / "a.dot").read_text().count("0 -> 1") == 2
    status, _, errors = gpsnet(capsys, "export", graphs, tmp_path / "a.html")
    assert status == 1
    assert "graphs.jsonl:2: the image" in errors


def write_images(folder, count):
    Image.new("RGB", (8, 8)).save(folder / "a.png")
    graphs = [SceneGraph("a.png", "a.png", [], [], [], [], image_id=n) for n in range(count)]
    write_graphs(folder / "graphs.jsonl", graphs)
    return folder / "graphs.jsonl"


def test_a_report_replaces_and_removes_only_its_own_images(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "EMBEDDED_IMAGES", 1)
    images = tmp_path / "trip_images"

    def export(count):
        graphs = write_images(tmp_path, count)
        return gpsnet(capsys, "export", graphs, tmp_path / "trip.html", "--overwrite")

    assert export(4)[0] == 0
    assert len(files_in(images)) == 3
    assert export(1)[0] == 0
    assert not images.exists()

    assert export(3)[0] == 0
    (images / "000004.jpg").write_text("mine")
    page = (tmp_path / "trip.html").read_bytes()
    assert "000004.jpg is not our output" in export(4)[2]
    assert (tmp_path / "trip.html").read_bytes() == page
    assert export(1)[0] == 0
    assert files_in(images) == {"000004.jpg": b"mine"}


@pytest.mark.parametrize("suffix", ["csv", "dot", "html", "json", "jsonl"])
def test_a_bad_input_replaces_nothing(suffix, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "EMBEDDED_IMAGES", 1)
    graphs, output = write_images(tmp_path, 3), tmp_path / f"out.{suffix}"
    assert gpsnet(capsys, "export", graphs, output)[0] == 0
    graphs.write_text(graphs.read_text() + "{oops\n")
    before = files_in(tmp_path)
    assert "graphs.jsonl:4" in gpsnet(capsys, "export", graphs, output, "--overwrite")[2]
    assert "no such file" in gpsnet(capsys, "export", tmp_path / "typo", output, "--overwrite")[2]
    assert files_in(tmp_path) == before


def test_export_never_replaces_its_input(capsys, tmp_path):
    graphs = write_images(tmp_path, 1).rename(tmp_path / "test.jsonl")
    (tmp_path / "link.jsonl").symlink_to(graphs)
    before = files_in(tmp_path)
    for source in (graphs, tmp_path / "link.jsonl", tmp_path, f"{tmp_path}:test"):
        status, _, errors = gpsnet(capsys, "export", source, graphs, "--overwrite", "--confident")
        assert status == 1
        assert "the input" in errors
    assert files_in(tmp_path) == before


def test_too_long_a_report_is_refused(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_IMAGES", 2)
    errors = gpsnet(capsys, "export", write_images(tmp_path, 3), tmp_path / "a.html")[2]
    assert "at most 2 images" in errors


def test_a_confident_graph_file_is_small_and_finds_its_images(capsys, tmp_path):
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(4)]
    labels = ["ghost", "person", "dog", "horse"]
    graph = SceneGraph("a.png", "a.png", boxes, labels, [[1, 3], [0, 1]], ["ride", "near"])
    graph.object_scores = np.array([0.001, 0.9, 0.9, 0.9])
    graph.relation_scores = np.array([0.8, 0.0001])
    graph.object_extras = [{"number": number} for number in range(4)]
    write_graphs(tmp_path / "graphs.jsonl", [graph])
    small = tmp_path / "elsewhere/small.jsonl"
    assert gpsnet(capsys, "export", tmp_path, small, "--confident")[0] == 0
    (found,) = read_graphs(small)
    assert content(found) == (boxes[1:], labels[1:], [[0, 2]], ["ride"])
    assert found.object_extras == graph.object_extras[1:]
    assert found.file_name == "../a.png"
