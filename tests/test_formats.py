import codecs
from dataclasses import replace

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from gpsnet_d2 import read_graphs, register_scene_graph_dataset, write_graphs
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.graph.scene_graph import TopK
from tests.graph_layouts import (
    EXPECTED,
    OBJECTS,
    PREDICATES,
    ROWS,
    WRITERS,
    save,
    text_files,
    write_openimages,
)
from tests.helpers import content, gpsnet, random_graph, score, write_lines

SAVINGS = {
    "clean": lambda text: text,
    "BOM": lambda text: codecs.BOM_UTF8 + text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
    "no final newline": lambda text: text.rstrip(),
    "all": lambda text: codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n\r\n").rstrip(),
}


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_format_gives_the_same_graph(tmp_path, write, saving):
    write(tmp_path)
    for path in text_files(tmp_path):
        path.write_bytes(SAVINGS[saving](path.read_bytes()))
    dataset = load_dataset(tmp_path, "test")
    assert [content(graph) for graph in dataset.graphs] == [EXPECTED]
    assert list(dataset.vocabulary.objects) == OBJECTS
    assert list(dataset.vocabulary.predicates) == PREDICATES
    assert Image.open(dataset.graphs[0].path).size == (512, 256)


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_registers_checks_and_converts(capsys, tmp_path, write):
    source, name = tmp_path / "source", f"{write.__name__}_test"
    source.mkdir()
    write(source)
    register_scene_graph_dataset(name, source)
    (record,) = DatasetCatalog.get(name)
    assert record["relations"] == ROWS
    assert MetadataCatalog.get(name).thing_classes == OBJECTS

    converted = tmp_path / "converted/test.jsonl"
    assert gpsnet(capsys, "convert", f"{source}:test", converted.parent)[0] == 0
    assert [content(graph) for graph in load_dataset(converted).graphs] == [EXPECTED]
    assert gpsnet(capsys, "check", converted)[0] == 0
    assert score(capsys, source, converted)["R@20"] == 100
    assert "--overwrite" in gpsnet(capsys, "convert", f"{source}:test", converted)[2]


def test_a_spreadsheets_csv(tmp_path):
    write_openimages(tmp_path)
    path = tmp_path / "x-test-vrd.csv"
    text = path.read_text().replace(",", ";").replace(".", ",")
    path.write_text("sep=;\nMy relations\n" + text.replace("ImageID", "imageid") + ";;;;;;;;;;;\n")
    assert content(load_dataset(path).graphs[0]) == EXPECTED


def test_open_images_truth_without_images_scores_pixel_predictions(capsys, tmp_path):
    write_openimages(tmp_path)
    write_graphs(tmp_path / "p.jsonl", load_dataset(tmp_path).graphs)
    (tmp_path / "test/7.jpg").unlink()
    assert score(capsys, tmp_path / "x-test-vrd.csv", tmp_path / "p.jsonl")["R@20"] == 100


def test_an_open_images_class_list_with_a_sep_line_and_padded_quotes(tmp_path):
    write_openimages(tmp_path)
    rows = "".join(f'"/m/{n}" ; "{name}" \n' for n, name in enumerate(OBJECTS))
    save(tmp_path / "x-classes-vrd.csv", f"sep=;\n{rows}")
    assert list(load_dataset(tmp_path).vocabulary.objects) == OBJECTS


def test_graph_files_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, f"é\u2028{n}.jpg", n, 2 * n, labels='"\n,ж') for n in range(8)]
    graphs[3] = replace(
        graphs[3],
        image_id=0,
        ignore_exif=True,
        object_scores=np.array([0.1, np.nan, 1]),
        relation_scores=rng.random(6),
        cuts=(TopK(100, 1), TopK(100, None, True)),
    )
    write_graphs(tmp_path / "g.jsonl", graphs)
    for before, after in zip(graphs, read_graphs(tmp_path / "g.jsonl"), strict=True):
        assert content(after) == content(before)
        for name in (
            "file_name",
            "image_id",
            "ignore_exif",
            "object_scores",
            "relation_scores",
            "cuts",
        ):
            np.testing.assert_equal(getattr(after, name), getattr(before, name))


def test_other_splits_number_their_names_as_training_does(tmp_path):
    for split, labels in (("train", "abc"), ("test", "c")):
        objects = [{"label": label, "box": [0, 0, 5, 5]} for label in labels]
        write_lines(tmp_path / f"{split}.jsonl", {"file_name": "a.jpg", "objects": objects})
    register_scene_graph_dataset("numbered", tmp_path / "test.jsonl")
    assert DatasetCatalog.get("numbered")[0]["annotations"][0]["category_id"] == 2
