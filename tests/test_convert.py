"""`gpsnet convert` changes nothing but its own output, and loses nothing of its input."""

import errno
import json

import pytest

from gpsnet_d2 import read_graphs, write_graphs
from gpsnet_d2.cli import convert
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.files import replacing
from tests import graph_layouts as layouts
from tests.helpers import files_in, gpsnet, write_lines


def line(label="cat", **changes):
    objects = [{"label": label, "box": [0.0, 0.0, 9.0, 9.0]} for _ in range(2)]
    relations = [{"subject": 0, "predicate": "on", "object": 1}]
    return {"file_name": "a.jpg", "objects": objects, "relations": relations} | changes


@pytest.mark.parametrize(("output", "written"), [("copy.jsonl", "copy.jsonl"), (".", "new.jsonl")])
@pytest.mark.parametrize("neighbour", ["train.jsonl", "predictions.json"])
def test_no_vocabulary_is_put_beside_other_graph_files(
    capsys, tmp_path, output, written, neighbour
):
    (tmp_path / "out").mkdir()
    write_lines(tmp_path / "out" / neighbour, line("dog"))
    source = write_lines(tmp_path / "new.jsonl", line())
    assert gpsnet(capsys, "convert", source, tmp_path / "out" / output, "--overwrite")[0] == 0
    assert files_in(tmp_path / "out").keys() == {neighbour, written}


def test_a_vocabulary_that_serves_other_files_is_never_replaced(capsys, tmp_path):
    (tmp_path / "out").mkdir()
    write_lines(tmp_path / "out/train.jsonl", line("dog"))
    write_lines(tmp_path / "out/vocabulary.json", {"objects": ["dog"], "predicates": ["on"]})
    before = files_in(tmp_path / "out")
    source = write_lines(tmp_path / "new.jsonl", line())
    status, _, errors = gpsnet(capsys, "convert", source, tmp_path / "out", "--overwrite")
    assert status == 1
    assert "lacks 'cat'" in errors
    assert files_in(tmp_path / "out") == before


def test_a_list_of_names_that_is_not_kept_is_noted(capsys, tmp_path):
    layouts.write_coco(tmp_path)
    assert "names is not kept" in gpsnet(capsys, "convert", tmp_path, tmp_path / "a.jsonl")[2]


def test_bad_input_or_a_full_disk_leaves_the_earlier_output(capsys, tmp_path, monkeypatch):
    write_lines(tmp_path / "train.jsonl", line())
    write_lines(tmp_path / "val.jsonl", line())
    command = ("convert", tmp_path, tmp_path / "out", "--overwrite")
    assert gpsnet(capsys, *command)[0] == 0
    before = files_in(tmp_path / "out")

    write_lines(tmp_path / "train.jsonl", line("dog"))
    write_lines(tmp_path / "val.jsonl", line(objects=[]))
    assert gpsnet(capsys, *command)[0] == 1
    assert files_in(tmp_path / "out") == before

    def fill_the_disk_at_the_second_file(graph):
        if "val.jsonl" in graph.place:
            raise OSError(errno.ENOSPC, "No space left on device")
        return b"{}\n"

    write_lines(tmp_path / "val.jsonl", line())
    monkeypatch.setattr(convert, "encode_graph", fill_the_disk_at_the_second_file)
    assert str(tmp_path / "out/val.jsonl") in gpsnet(capsys, *command)[2]
    assert files_in(tmp_path / "out") == before


def test_an_error_names_the_file_and_not_its_temporary_copy(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError) as error, replacing(tmp_path / "taken"):
        pass
    assert error.value.filename == str(tmp_path / "taken")


def test_unknown_keys_are_passed_on(capsys, tmp_path):
    original = line(camera={"id": 2**70, "lens": None})
    original["objects"][1]["attributes"] = ["red"]
    original["relations"].append({"subject": 1, "predicate": "on", "object": 0, "by": "ann"})
    source = write_lines(tmp_path / "a.jsonl", original)
    assert gpsnet(capsys, "convert", source, tmp_path / "b.jsonl")[0] == 0
    assert json.loads((tmp_path / "b.jsonl").read_text()) == original

    (graph,) = read_graphs(source)
    write_graphs(source, [graph.select_relations([1]), graph.with_objects([[0, 0, 5, 5]], ["hat"])])
    selected, redrawn = (json.loads(text) for text in source.read_text().splitlines())
    assert selected == original | {"relations": original["relations"][1:]}
    assert redrawn["camera"] == original["camera"]
    assert redrawn["objects"] == [{"label": "hat", "box": [0, 0, 5, 5]}]


def test_cocos_unknown_keys_are_passed_on_without_taking_the_place_of_ours(capsys, tmp_path):
    layouts.write_coco(tmp_path)
    path = tmp_path / "test/_annotations.coco.json"
    fields = json.loads(path.read_text(encoding="utf-8"))
    fields["images"][0] |= {"license": 4, "time": "noon"}
    fields["annotations"][0]["attributes"] = {"occluded": True}
    fields["rel_annotations"][1]["by"] = "ann"
    layouts.save(path, fields)
    assert gpsnet(capsys, "convert", tmp_path, tmp_path / "out")[0] == 0
    (graph,) = load_dataset(tmp_path / "out").graphs
    assert graph.extras == {"license": 4, "source_time": "noon"}
    assert graph.object_extras == [{"attributes": {"occluded": True}}, {}]
    assert graph.relation_extras == [{}, {"by": "ann"}]
