"""The structure, its file and its builders."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpsnet_d2 import Edges, GPSNetError, LabelGraph, label_builders
from gpsnet_d2.label_graph.graph import SHIPPED
from gpsnet_d2.label_graph.wordnet import DEBIAN_FOLDER
from tests.helpers import gpsnet, random_label_graph

LAYERS = {"realm": ["animal", "thing"], "kind": ["pet", "tool"], "name": ["dog", "cat", "saw"]}
TABLE = "name,kind\ndog,pet\ncat,pet\nhorse,pet|livestock\ncow,livestock\nsaw,tool\n"


def sign(graph, first, second):
    starts = np.cumsum([0, *graph.sizes])
    places = [graph.find(name) for name in (first, second)]
    layers = np.searchsorted(starts, places, "right") - 1
    return graph.signs(*layers)[tuple(places - starts[layers])]


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_survives_its_file(seed, tmp_path):
    graph = random_label_graph(np.random.default_rng(seed))
    graph.save(tmp_path / "graph.json")
    assert LabelGraph.load(tmp_path / "graph.json").difference(graph) is None


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([Edges(("kind", "name"), {"pet": ["dgo"]})], r"no label 'dgo'; the nearest are \['dog'"),
        ([Edges(("kind", "sort"))], "no layer 'sort'"),
        ([Edges(("realm", "name"), {"animal": ["dog"]})], "'animal' and 'dog' skips"),
        ([Edges(("name", "name"), {}, {"dog": ["dog"]})], "agrees with itself"),
        (
            [
                Edges(("kind", "name"), {"pet": ["dog"]}),
                Edges(("name", "kind"), {}, {"dog": ["pet"]}),
            ],
            "'dog' and 'pet' is both positive and negative",
        ),
        (
            [Edges(("name", "name"), {"dog": ["cat"]}, {"cat": ["dog"]})],
            "both positive and negative",
        ),
    ],
)
def test_bad_edges_are_named(edges, message):
    with pytest.raises(GPSNetError, match=message):
        LabelGraph(LAYERS, edges)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"layers": [], "layers": []}', "the key 'layers' recurs"),
        ('{"layers": [{"name": "a", "labels": ["x", "x"]}]}', "lists 'x' twice"),
        ('{"layers": [], "egdes": []}', "unknown field `egdes`"),
        ('{"layers": [], "version": 2}', "needs a newer"),
        (json.dumps({"layers": [{"name": "a", "labels": ["x"] * 12_001}]}), "not 1 to 12000"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "graph.json").write_text(text)
    with pytest.raises(GPSNetError, match=f"graph.json: .*{message}"):
        LabelGraph.load(tmp_path / "graph.json")


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace("\n", ",\n").replace("kind,", "kind,Notes").replace("tool,", "tool,sharp"),
        TABLE.replace(",", "\t").replace("cat\tpet", " cat \tPet"),
        TABLE.replace("pet|livestock", "pet\nhorse,livestock"),
    ],
)
def test_a_hierarchy_with_several_parents(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode())
    graph = label_builders.from_hierarchy(tmp_path / "table.csv")
    assert list(graph.layers) == ["kind", "name"]
    assert graph.between[0].tolist() == [[1, 1, 1, -1, -1], [-1, -1, 1, 1, -1], [-1, -1, -1, -1, 1]]
    assert graph.within[0].tolist() == [[0, 0, -1], [0, 0, -1], [-1, -1, 0]]
    assert graph.concepts()["horse"] == ("livestock", "pet")


def test_a_hierarchy_may_not_skip_a_layer(tmp_path):
    (tmp_path / "table.csv").write_text("realm,kind,name\nanimal,pet,dog\nanimal,,cat\n")
    with pytest.raises(GPSNetError, match="table.csv:3: 'animal' has no 'kind'"):
        label_builders.from_hierarchy(tmp_path / "table.csv")


def test_an_attribute_table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("class,striped,wet\nzebra,1,0\nseal,FALSE,1.0\n")
    graph = label_builders.from_attribute_table(path)
    assert graph.between[0].tolist() == [[1, -1], [-1, 1]]
    assert (sign(graph, "zebra", "seal"), sign(graph, "striped", "wet")) == (-1, 0)
    path.write_text("class,striped\nzebra,0.7\n")
    with pytest.raises(GPSNetError, match="table.csv:2: 'striped' is '0.7'"):
        label_builders.from_attribute_table(path)


@pytest.mark.parametrize("start", ["", "\ufeff", "\r\n", "sep={}\r\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_as_spreadsheets_save_it(start, separator, tmp_path):
    text = start + 'class{}"wet"{}\r\n\r\n"seal, grey"{}1{}\r\nzebra{} 0{}\r\n{}{}\r\n'
    path = tmp_path / "table.csv"
    path.write_bytes(text.replace("{}", separator).encode())
    graph = label_builders.from_attribute_table(path)
    assert graph.labels == ["seal, grey", "zebra", "wet"]
    assert graph.between[0].tolist() == [[1], [-1]]


def test_a_title_above_a_table_is_named(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("\nMy animals\nclass wet\nseal,1\n")
    with pytest.raises(GPSNetError, match="csv:4: 2 cells, but the header, on line 2, has 1"):
        label_builders.from_attribute_table(path)


def test_a_nul_anywhere_in_a_table_is_refused(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("class,wet\n" + "\n" * 5000 + "seal\0,1\n")
    with pytest.raises(GPSNetError, match="table.csv: not UTF-8"):
        label_builders.from_attribute_table(path)


def test_a_table_from_a_pipe_with_bars_in_its_header():
    reading, writing = os.pipe()
    os.write(writing, b"class,wet|damp|moist\nseal,1\n")
    os.close(writing)
    with os.fdopen(reading):
        graph = label_builders.from_attribute_table(f"/dev/fd/{reading}")
    assert graph.labels == ["seal", "wet|damp|moist"]


def test_cooccurrence_recovers_a_hierarchy_and_ignores_chance():
    rng = np.random.default_rng(0)
    fine = rng.integers(0, 6, 500)
    labels = np.hstack([np.eye(2)[fine // 3], np.eye(6)[fine], rng.random((500, 1)) < 0.5])
    labels[rng.random(labels.shape) < 0.3] = -1
    graph = label_builders.from_cooccurrence({"coarse": "AB", "fine": [*"uvwxyz", "coin"]}, labels)
    assert graph.between[0].tolist() == [[1, 1, 1, -1, -1, -1, 0], [-1, -1, -1, 1, 1, 1, 0]]
    assert not graph.within[1][-1].any()


@pytest.fixture
def wordnet(tmp_path):
    """A generated folder in WordNet's format."""
    parents = {"entity": None, "animal": "entity", "tool": "entity", "rodent": "animal"}
    parents |= {
        "mouse": "rodent",
        "rat": "rodent",
        "dog": "animal",
        "saw": "tool",
        "mouse2": "tool",
    }
    offsets = {name: f"{number:08d}" for number, name in enumerate(parents)}
    data = index = "  1 a licence\n"
    for name, parent in parents.items():
        pointer = f"001 @ {offsets[parent]} n 0000" if parent else "000"
        data += f"{offsets[name]} 03 n 01 {name.rstrip('2')} 0 {pointer} | a gloss @ home\n"
        senses = [offsets[key] for key in (name, f"{name}2") if key in offsets]
        index += f"{name} n {len(senses)} 1 @ {len(senses)} 0 {' '.join(senses)}\n"
    for name, text in (("data.noun", data), ("index.noun", index), ("noun.exc", "mice mouse\n")):
        (tmp_path / name).write_text(text)
    return tmp_path


def test_wordnet_hypernyms_and_similarity(wordnet):
    labels = ["mice", "Rats", "dog", "saw"]
    graph = label_builders.from_wordnet_hypernyms(labels, [2, 3], wordnet)
    assert graph.concepts()["mice"] == graph.concepts()["Rats"] == ("rodent", "animal")
    other = label_builders.from_wordnet_hypernyms(labels, [2], wordnet, senses={"mice": 2})
    assert other.concepts()["mice"] == ("tool",)
    with pytest.raises(GPSNetError, match=r"no such noun or sense: \['qwerty'\]"):
        label_builders.from_wordnet_hypernyms(["dog", "qwerty"], folder=wordnet)
    similar = label_builders.from_wordnet_similarity({"x": [*labels, "qwerty"]}, wordnet, 0.75, 0.3)
    assert similar.within[0][0].tolist() == [0, 1, 0, -1, 0]


@pytest.mark.skipif(not Path(DEBIAN_FOLDER).is_dir(), reason="needs Debian's wordnet-base")
def test_the_real_wordnet():
    graph = label_builders.from_wordnet_hypernyms(["zebra", "horses", "bus", "bicycle"], [2])
    assert graph.concepts()["zebra"] == graph.concepts()["horses"] == ("equine",)
    assert sign(graph, "equine", "bus") == -1


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_label_has_a_concept_in_each_layer(name):
    graph = LabelGraph.load(name)
    assert all((signs > 0).any(axis=0).all() for signs in graph.between)
    assert len(set(graph.labels)) == len(graph.labels)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_the_command_builds_and_draws(capsys, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text(TABLE.replace("saw", '"<b>""\\N&amp"'))
    command = ("label-graph", table, tmp_path / "graph.json", "--from", "hierarchy")
    assert gpsnet(capsys, *command)[0] == 0
    assert "--overwrite" in gpsnet(capsys, *command)[2]
    for name in ("graph.dot", "graph.svg"):
        assert gpsnet(capsys, "label-graph", tmp_path / "graph.json", tmp_path / name)[0] == 0
    assert "&lt;b&gt;&quot;\\N&amp;amp<" in (tmp_path / "graph.svg").read_text()
    subprocess.run(["dot", "-Tplain", tmp_path / "graph.dot"], check=True, capture_output=True)
