"""Where a format has a rule of its own, its reader follows the format's source."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from PIL import Image

from gpsnet_d2 import GPSNetError, write_graphs
from gpsnet_d2.datasets.formats.sgb_predictions import resized
from gpsnet_d2.datasets.registry import FORMATS
from gpsnet_d2.datasets.sources import find_splits, load_dataset, read_any_graphs
from tests import graph_layouts as layouts
from tests.graph_layouts import BOXES, EXPECTED, FREE_TEXT_WRITERS, save, write_sgb_predictions
from tests.helpers import content, gpsnet, score, write_lines


def edit(path, change):
    fields = json.loads(path.read_text(encoding="utf-8"))
    change(fields)
    save(path, fields)


def boxes_only(**image):
    fields = layouts.coco_detections(first_id=1, extra=0)
    fields["images"][0] |= image
    return fields


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", '{"a": 1}'), ("a.json", "[]"), ("a.csv", "x,y\n1,2\n"), ("a.xml", "<a/>")],
)
def test_an_unknown_format_gets_the_list(tmp_path, name, text):
    save(tmp_path / name, text)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(GPSNetError, match="none of the known formats") as error:
            load_dataset(path)
        assert all(f"\n  {known}: " in str(error.value) for known in FORMATS)


def test_a_graph_file_is_known_by_its_content_and_needs_no_labels(tmp_path):
    line = {"file_name": "a.jpg", "objects": [{"box": BOXES[0]}]}
    graphs = read_any_graphs(write_lines(tmp_path / "boxes.json", line, line))
    assert [graph.labels for graph in graphs] == [[None], [None]]


def test_a_stray_json_file_does_not_hide_graph_files(tmp_path):
    layouts.write_graph_file(tmp_path)
    save(tmp_path / "notes.json", "{not JSON")
    assert list(find_splits(tmp_path)) == ["test"]


def test_any_training_split_can_be_divided(tmp_path):
    lines = [{"file_name": f"{number}.jpg", "objects": []} for number in range(10)]
    write_lines(tmp_path / "train.jsonl", *lines)
    held_out = [graph.file_name for graph in load_dataset(f"{tmp_path}:holdout").graphs]
    assert held_out == ["0.jpg", "5.jpg"]
    assert len(load_dataset(f"{tmp_path}:fit").graphs) == 8


@pytest.mark.parametrize(
    ("file", "file_name", "image"),
    [
        ("result.json", "images\\7.jpg", "images/7.jpg"),
        ("train_relations.json", "7.jpg", "images/7.jpg"),
        ("train.json", "7.jpg", "images/train/7.jpg"),
        ("annotations/instances_default.json", "7.jpg", "images/default/7.jpg"),
        ("valid/labels.json", "7.jpg", "valid/data/7.jpg"),
        ("result.json", "C:\\Users\\me\\upload\\7.jpg", "images/7.jpg"),
        ("annotations_train.json", "7.jpg", "7.jpg"),
        ("detections_train.json", "7.jpg", "7.jpg"),
    ],
)
def test_plain_coco_is_boxes_and_its_images_are_found(capsys, tmp_path, file, file_name, image):
    save(tmp_path / file, boxes_only(file_name=file_name))
    save(tmp_path / image, None)
    for source in (tmp_path, tmp_path / file):
        (graph,) = read_any_graphs(source)
        assert content(graph) == (*EXPECTED[:2], [], [])
        assert graph.path == str(tmp_path / image)
    assert gpsnet(capsys, "check", tmp_path)[0] == 0


@pytest.mark.parametrize("parent", ["café", "things"])
def test_roboflows_parent_category_is_no_class(tmp_path, parent):
    fields = boxes_only()
    children = [category | {"supercategory": parent} for category in fields["categories"]]
    fields["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]
    save(tmp_path / "a.json", fields)
    assert list(load_dataset(tmp_path).vocabulary.objects) == layouts.OBJECTS


def test_the_advice_on_exif_works_in_coco(capsys, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (512, 256)).save(tmp_path / "7.jpg", exif=exif)
    save(tmp_path / "a.json", boxes_only())
    assert 'add "ignore_exif": true' in gpsnet(capsys, "check", tmp_path)[1]
    save(tmp_path / "a.json", boxes_only(ignore_exif=True))
    assert gpsnet(capsys, "check", tmp_path)[0] == 0


def test_reldn_reads_and_scores_only_the_images_of_its_relation_file(capsys, tmp_path):
    layouts.write_reldn(tmp_path)
    others = [{"id": 8, "file_name": "8.jpg"}, {"id": 9, "file_name": "9.jpg"}]
    edit(tmp_path / "detections_test.json", lambda fields: fields["images"].extend(others))
    edit(tmp_path / "new_annotations_test.json", lambda fields: fields.update({"9.jpg": []}))
    assert [graph.image_id for graph in load_dataset(tmp_path).graphs] == [7, 9]

    right = replace(load_dataset(tmp_path).graphs[0], relation_scores=np.array([0.5, 0.5]))
    unlabelled = replace(right, image_id=8, file_name="8.jpg", relation_scores=np.ones(2))
    write_graphs(tmp_path / "p.jsonl", [right, unlabelled])
    results = score(capsys, tmp_path, tmp_path / "p.jsonl", "--protocol", "openimages")
    assert results["wmAP_rel"] == 100


@pytest.mark.parametrize("version", ["v4", "v6"])
def test_pysggs_own_folder_is_found(tmp_path, monkeypatch, version):
    layouts.write_pysgg(tmp_path / f"openimages/open_image_{version}")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    (graph,) = load_dataset("openimages_test").graphs
    assert graph.path == str(tmp_path / f"openimages/open_image_{version}/images/7.jpg")


def test_open_images_keeps_its_attributes(tmp_path):
    layouts.write_openimages(tmp_path)
    save(tmp_path / "x-attributes-description.csv", "/m/wooden,Wooden\n")
    assert load_dataset(tmp_path).graphs[0].object_extras == [{}, {"attributes": ["Wooden"]}]


def test_an_h5_file_of_ones_own_has_any_ids_and_file_names(tmp_path):
    layouts.write_vg(tmp_path)
    size = {"width": 512, "height": 256}
    listing = [size | {"image_id": 1}, size | {"image_id": 1592, "file_name": "day/x.jpg"}]
    save(tmp_path / "image_data.json", listing)
    save(tmp_path / "images/day/x.jpg", None)
    (graph,) = load_dataset(tmp_path, "test").graphs
    assert (graph.image_id, graph.path) == (1592, str(tmp_path / "images/day/x.jpg"))


def test_vg150_keeps_attributes_and_training_images_without_relations(tmp_path):
    layouts.write_vg(tmp_path)
    with h5py.File(tmp_path / "VG-SGG.h5", "r+") as file:
        file["split"][:] = 0
        file["img_to_first_box"][0] = file["img_to_last_box"][0] = 0
        file["attributes"] = [[0, 0], [2, 1], [0, 0]]
    attributes = {"attribute_to_idx": {"old": 1, "red": 2}}
    edit(tmp_path / "VG-SGG-dicts.json", lambda fields: fields.update(attributes))
    dataset = load_dataset(tmp_path, "train")
    assert [content(graph) for graph in dataset.graphs] == [EXPECTED]
    assert dataset.graphs[0].object_extras == [{"attributes": ["red", "old"]}, {}]
    (unrelated,) = dataset.without_relations
    assert (unrelated.image_id, unrelated.labels, len(unrelated.pairs)) == (3, ["hat"], 0)


def test_reltr_without_a_background_name_counts_predicates_from_zero(tmp_path):
    layouts.write_reltr(tmp_path)
    save(tmp_path / "rel.json", {"test": {"7": layouts.ROWS}, "rel_categories": layouts.PREDICATES})
    assert content(load_dataset(tmp_path / "test.json").graphs[0]) == EXPECTED


def test_psg_splits_and_masks(capsys, tmp_path):
    layouts.write_psg(tmp_path)
    (graph,) = load_dataset(tmp_path / "psg", "train").graphs
    assert (graph.image_id, len(graph.pairs)) == ("8", 3)
    assert graph.object_extras == [{"isthing": 1}, {"isthing": 0}]
    mask_file = tmp_path / "coco/panoptic_val2017/7.png"
    Image.new("RGB", (10, 10)).save(mask_file)
    assert "7.png is 10 x 10, not 512 x 256" in gpsnet(capsys, "check", tmp_path)[1]
    mask_file.unlink()
    status, output, _ = gpsnet(capsys, "check", tmp_path)
    assert status == 0
    assert "boxes but no masks" in output


@pytest.mark.parametrize("write", FREE_TEXT_WRITERS)
def test_gqa_and_visual_genome_convert_with_their_attributes(capsys, tmp_path, write):
    write(tmp_path / "source")
    assert gpsnet(capsys, "convert", tmp_path / "source", tmp_path / "out")[0] == 0
    assert gpsnet(capsys, "check", tmp_path / "out")[0] == 0
    (graph,) = load_dataset(tmp_path / "out").graphs
    assert content(graph) == EXPECTED
    assert graph.object_extras == [{"attributes": ["brown"]}, {}]


def test_sgb_predictions_come_back_in_the_images_own_pixels(tmp_path):
    write_sgb_predictions(tmp_path)
    (graph,) = read_any_graphs(tmp_path / "custom_prediction.json")
    assert content(graph) == EXPECTED
    assert graph.relation_scores == pytest.approx([0.36, 0.27])

    write_sgb_predictions(tmp_path, scale=4)
    with pytest.raises(GPSNetError, match="do not fit 7.jpg resized to 1000 x 500"):
        list(read_any_graphs(tmp_path))
    write_sgb_predictions(tmp_path, scale=4, min_size_test=1024, max_size_test=3000)
    assert content(next(read_any_graphs(tmp_path))) == EXPECTED


@pytest.mark.parametrize(
    ("size", "expected"),
    [((192, 128), (900, 600)), ((333, 500), (600, 900)), ((1024, 301), (1000, 294))],
)
def test_the_benchmarks_resizing(size, expected):
    assert resized(*size, 600, 1000) == expected


def test_sgb_predictions_are_scored_without_their_images(capsys, tmp_path):
    write_sgb_predictions(tmp_path / "predicted")
    layouts.write_psg(tmp_path / "true")
    for image in tmp_path.rglob("*.jpg"):
        image.unlink()
    with pytest.raises(GPSNetError, match="is needed to scale its boxes"):
        list(read_any_graphs(tmp_path / "predicted"))
    results = score(capsys, tmp_path / "true", tmp_path / "predicted")
    assert results["R@20"] == 100
    assert "ngR@20" not in results


def test_an_empty_name_is_an_error_since_no_graph_file_could_hold_it(tmp_path):
    fields = boxes_only()
    fields["categories"][0]["name"] = ""
    save(tmp_path / "a.json", fields)
    with pytest.raises(GPSNetError, match="object 1 has no label"):
        load_dataset(tmp_path)
