"""Label Studio and spreadsheets, both ways.

reference/labelling has files as the real programs wrote them. The export is from Label Studio
1.23.2: a small model's predictions for generated shapes, which a script then changed in its editor
and through its API. The table was saved by LibreOffice Calc 7.4.
"""

import csv
import json
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from gpsnet_d2 import GPSNetError, SceneGraph, write_graphs
from gpsnet_d2.datasets.sources import load_dataset, read_any_graphs
from tests.fakes import write_video
from tests.helpers import REFERENCE, content, gpsnet, random_graph

AWKWARD = ["=1+1", "'@x", '<b>"x" &amp; y</b>', "фото, é;"]


def region(name, label, x=10, y=10, width=20, height=40, rotation=0):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": rotation}
    return {
        "id": name,
        "type": "rectanglelabels",
        "original_width": 200,
        "original_height": 100,
        "value": value | {"rectanglelabels": [label]},
    }


def relation(direction="right", labels=("near",), end="q"):
    return {
        "type": "relation",
        "from_id": "p",
        "to_id": end,
        "direction": direction,
        "labels": labels,
    }


def annotation(*results, **fields):
    return {"result": [*results, region("p", "cat"), region("q", "dog")], **fields}


def task(*annotations, image="a.jpg", **fields):
    return {"data": {"image": image}, "annotations": annotations, **fields}


@pytest.fixture
def read(tmp_path):
    def read_tasks(*tasks):
        (tmp_path / "export.json").write_text(json.dumps(tasks))
        return load_dataset(tmp_path / "export.json")

    return read_tasks


@pytest.mark.parametrize(
    ("arrow", "expected"),
    [
        (relation("right"), ["cat near dog"]),
        (relation("left"), ["dog near cat"]),
        (relation("bi"), ["cat near dog", "dog near cat"]),
        (relation("left", ["on", "by"]), ["dog on cat", "dog by cat"]),
    ],
)
def test_directions(arrow, expected, read):
    (graph,) = read(task(annotation(arrow))).graphs
    assert [" ".join(triplet) for triplet in graph.triplets()] == expected
    assert graph.boxes[0].tolist() == [20, 10, 60, 50]


def test_rotated_boxes_polygons_and_separate_labels(read):
    turned = region("a", "turned", x=50, y=20, width=30, height=10, rotation=90)
    slanted = region("b", "slanted", x=50, y=20, width=20, height=30, rotation=36.86989764584402)
    polygon = {"id": "c", "type": "polygon", "value": {"points": [[10, 20], [30, 5], [20, 50]]}}
    its_label = {"id": "c", "type": "labels", "value": {"labels": ["kite"]}}
    (graph,) = read(task({"result": [turned, slanted, polygon, its_label]})).graphs
    assert graph.boxes.tolist() == [[90, 20, 100, 80], [82, 20, 132, 68], [20, 5, 60, 50]]
    assert graph.labels == ["turned", "slanted", "kite"]


def test_one_submitted_annotation_of_each_task_is_read(read):
    def version(predicate, day, **fields):
        return annotation(relation(labels=[predicate]), updated_at=f"2025-01-0{day}", **fields)

    dataset = read(
        task(version("new", 2), version("old", 1), version("skip", 3, was_cancelled=True)),
        task(version("true", 1, ground_truth=True), version("new", 2), image="b.jpg"),
        task(version("skip", 1, was_cancelled=True), image="c.jpg"),
        task(image="d.jpg", predictions=[version("unreviewed", 1)]),
        task({"result": []}, image="e.jpg", predictions=[7]),
    )
    found = {graph.file_name: graph.predicates for graph in dataset.graphs}
    assert found == {"a.jpg": ["new"], "b.jpg": ["true"], "e.jpg": []}
    assert [note.split()[1] for note in dataset.notes] == ["2", "1", "1"]


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0a1b2c3d-dog.jpg", "dog.jpg"),
        ("/data/upload/3/0a1b2c3d-dog.jpg", "images/0a1b2c3d-dog.jpg"),
        ("/data/upload/3/0a1b2c3d-dog.jpg", "studio/media/upload/3/0a1b2c3d-dog.jpg"),
        ("/data/upload/3/0a1b2c3d-my_dog_1.jpg", "images/my dog (1).jpg"),
        ("/data/upload/3/0a1b2c3d-20240612-dog.jpg", "20240612-dog.jpg"),
        ("http://localhost:8080/data/upload/3/0a1b2c3d-%C3%A9.jpg", "é.jpg"),
        ("/data/local-files/?d=mine/2024/a%20b%2B.jpg", "2024/a b+.jpg"),
        ("/data/local-files/?d=mine%5Cdog.jpg", "mine/dog.jpg"),
        ("s3://bucket/set/dog.jpg?version=2", "set/dog.jpg"),
    ],
)
def test_images_are_found(address, file, read, tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_BASE_DATA_DIR", str(tmp_path / "studio"))
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    (graph,) = read(task(annotation(), image=address)).graphs
    assert (graph.file_name, graph.path) == (file, str(tmp_path / file))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (task(annotation(relation(labels=[])), id=7), "task 7: the relation between 'cat' and"),
        (task(annotation(relation(end="gone"))), "task 1: a relation has the end gone"),
        (task(annotation(relation("up"))), r"annotations\[0\].result\[0\].direction"),
        (task(annotation(region("r", "x", x="wide"))), "task 1: Expected `float`"),
        (task(), "none of its 1 tasks has a submitted annotation"),
        ({"image": "a.jpg", "annotation_id": 1, "annotator": 1}, "JSON-MIN"),
    ],
)
def test_a_bad_export_says_what_to_mend(bad, message, read):
    with pytest.raises(GPSNetError, match=message):
        read(bad)


def test_a_real_export():
    dataset = load_dataset(REFERENCE / "labelling/label_studio_export.json")
    assert [Path(graph.path).name for graph in dataset.graphs] == [
        *("new_0000.jpg", "new_0002.jpg", "new_0003.jpg", "new_0005.jpg", "my_shapes_1.jpg")
    ]
    with_deletion, turned, repeated, _, uploaded = dataset.graphs
    assert with_deletion.labels == ["diamond"] * 3
    assert turned.pairs[:3].tolist() == [[1, 0], [0, 1], [0, 4]]
    # The editor drew the handles of the rotated box here, about a pixel outside its corners.
    assert turned.boxes[4] == pytest.approx([77.1, 46.5, 117.3, 86.7], abs=1)
    assert turned.object_scores is None
    assert repeated.triplets() == [("circle", "left of", "circle")]
    assert (uploaded.width, uploaded.height, len(uploaded.boxes)) == (192, 128, 2)


def test_a_table_that_a_spreadsheet_has_saved():
    def graphs_in(name):
        graphs = read_any_graphs(REFERENCE / "labelling" / name)
        return [(g.file_name, content(g), g.relation_scores.tolist()) for g in graphs]

    assert len(graphs_in("exported.csv")) == 6
    assert graphs_in("saved_by_libreoffice_in_german.csv") == graphs_in("exported.csv")


def test_a_reviewed_frame_of_a_video_becomes_an_image_to_train_on(capsys, tmp_path):
    write_video(tmp_path / "clip.mp4")
    tasks = tmp_path / "tasks.json"
    reviewed = []
    for frame in (10, 20):
        graph = SceneGraph("clip.mp4", "clip.mp4", [[1, 2, 30, 40]], ["dog"], [], [], frame=frame)
        write_graphs(tmp_path / "graphs.jsonl", [graph])
        assert gpsnet(capsys, "export", tmp_path / "graphs.jsonl", tasks, "--overwrite")[0] == 0
        (found,) = read_any_graphs(tasks)
        assert (found.file_name, found.frame) == ("clip.mp4", frame)
        (written,) = json.loads(tasks.read_text())
        reviewed.append({"data": written["data"], "annotations": written["predictions"]})

    (tmp_path / "export.json").write_text(json.dumps(reviewed))
    assert gpsnet(capsys, "check", tmp_path / "export.json")[0] == 0
    greys = [np.mean(Image.open(graph.path)) for graph in read_any_graphs(tmp_path / "export.json")]
    assert greys == pytest.approx([100, 200], abs=4)


def random_graphs(seed, folder):
    rng = np.random.default_rng(seed)
    graphs = [random_graph(rng, f"{name}.jpg", 5, 9, AWKWARD, AWKWARD) for name in ("a b", "-é")]
    for graph, image_id in zip(graphs, (7, "007"), strict=True):
        Image.new("RGB", (37, 41)).save(folder / graph.file_name)
        graph.boxes += rng.random(4).round(2)
        graph.width, graph.height, graph.image_id = 37, 41, image_id
    write_graphs(folder / "graphs.jsonl", graphs)
    return graphs


def relations_of(graph):
    boxes = graph.boxes.round(4).tolist()
    rows = zip(graph.triplets(), graph.pairs.tolist(), strict=True)
    return sorted((triplet, boxes[start], boxes[end]) for triplet, (start, end) in rows)


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize("seed", range(4))
def test_our_exports_read_back(seed, suffix, capsys, tmp_path):
    graphs = random_graphs(seed, tmp_path)
    output = tmp_path / f"elsewhere/out.{suffix}"
    assert gpsnet(capsys, "export", tmp_path / "graphs.jsonl", output)[0] == 0
    for graph, found in zip(graphs, load_dataset(output).graphs, strict=True):
        assert relations_of(found) == relations_of(graph)
        for field in ("file_name", "image_id", "width", "height"):
            assert getattr(found, field) == getattr(graph, field)
        assert Path(found.path).samefile(tmp_path / graph.file_name)
        assert suffix == "csv" or content(found)[:2] == content(graph)[:2]
    assert gpsnet(capsys, "check", output)[0] == 0


def test_tasks_hold_what_is_confident_and_their_config_every_name(capsys, tmp_path):
    boxes = [[0, 0, 10, 10], [20, 0, 30, 10], [0, 20, 9, 30]]
    graph = SceneGraph("a.tif", "a.tif", boxes, AWKWARD[:3], [[0, 1], [1, 2]], ["on", "by"])
    graph.object_scores, graph.relation_scores = np.array([0.9, 0.8, 1e-3]), np.array([0.7, 1e-4])
    Image.new("RGB", (40, 30)).save(tmp_path / "a.tif")
    write_graphs(tmp_path / "graphs.jsonl", [graph])
    command = ("export", tmp_path / "graphs.jsonl", tmp_path / "tasks.json", "--overwrite")
    assert gpsnet(capsys, *command, "--document-root", tmp_path)[0] == 0

    (found,) = read_any_graphs(tmp_path / "tasks.json")
    assert content(found) == (boxes[:2], AWKWARD[:2], [[0, 1]], ["on"])
    assert (found.object_scores.tolist(), found.relation_scores.tolist()) == ([0.9, 0.8], [0.7])
    assert found.path == str(tmp_path / "a.tif")
    (written,) = json.loads((tmp_path / "tasks.json").read_text())
    with Image.open(tmp_path / unquote(written["data"]["image"].partition("?d=")[2])) as copy:
        assert (copy.format, copy.size) == ("JPEG", (40, 30))
    config = ElementTree.parse(tmp_path / "tasks.xml")
    assert {tag.get("value") for tag in config.iter("Label")} == set(AWKWARD[:3])
    assert {tag.get("value") for tag in config.iter("Relation")} == {"on", "by"}

    assert "is outside" in gpsnet(capsys, *command, "--document-root", tmp_path / "other")[2]
    (tmp_path / "tasks.xml").write_text("my own labels")
    assert "has been changed" in gpsnet(capsys, *command)[2]
    assert (tmp_path / "tasks.xml").read_text() == "my own labels"


@pytest.fixture
def table(capsys, tmp_path):
    """The graphs, and the rows of their CSV."""
    graphs = random_graphs(0, tmp_path)
    gpsnet(capsys, "export", tmp_path / "graphs.jsonl", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return graphs, list(csv.DictReader(file))


def read_rows(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("My triplets\n\n")
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(column.title() for column in rows[0])
        writer.writerows(row.values() for row in rows)
    return sorted(load_dataset(path).graphs, key=lambda graph: graph.file_name, reverse=True)


def test_a_sorted_table_with_decimal_commas_and_no_ids(table, tmp_path):
    graphs, rows = table
    for number, row in enumerate(rows):
        row.update({key: row[key].replace(".", ",") for key in row if key[-1] in "12"})
        row["remark"] = "fine"
        if number % 2:
            row["object_id"] = ""
    rows.sort(key=lambda row: row["predicate"])
    found = read_rows(tmp_path / "saved.csv", rows, ";")
    assert [relations_of(graph) for graph in found] == [relations_of(graph) for graph in graphs]
    assert [len(graph.boxes) for graph in found] == [len(np.unique(g.pairs)) for g in graphs]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "renamed"}, r"saved.csv:5: subject_id \d is 'renamed' .* on line 4"),
        ({"object_x1": "wide"}, "saved.csv:5: object_x1 is 'wide'"),
        ({"object_x1": "1,234"}, r"both points .* and commas \(1,234 on line 5\)"),
        ({"predicate": ""}, "saved.csv:5: predicate is empty"),
        ({"image_id": "1.23457E+17"}, "shortened the image_id"),
    ],
)
def test_a_bad_row_is_named(change, message, table, tmp_path):
    first = table[1][0]
    with pytest.raises(GPSNetError, match=message):
        read_rows(tmp_path / "saved.csv", [first, first | change])
