"""One small scene graph, written in each format that is read."""

import json

import h5py
import numpy as np
from PIL import Image

# Every writer below stores this one graph, of a 512 x 256 image, as the split `test`.
OBJECTS, PREDICATES = ["café", "马", "hat"], ["on", "rides"]
BOXES = [[16, 32, 128, 192], [64, 96, 384, 224]]
EXPECTED = (BOXES, ["马", "café"], [[0, 1], [1, 0]], ["rides", "on"])
CLASSES, ROWS = [1, 0], [[0, 1, 1], [1, 0, 0]]
CSV_HEADER = (
    "ImageID,LabelName1,LabelName2,"
    "XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
)


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jpg":
        Image.new("RGB", (512, 256)).save(path)
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) + "\n"
        path.write_text(text, encoding="utf-8")


def vrd_relations():
    ends = [
        {"category": category, "bbox": [y1, y2, x1, x2]}
        for category, (x1, y1, x2, y2) in zip(CLASSES, BOXES, strict=True)
    ]
    return {"7.jpg": [{"subject": ends[s], "object": ends[o], "predicate": p} for s, o, p in ROWS]}


def coco_detections(first_id, extra):
    return {
        "images": [{"id": 7, "file_name": "7.jpg", "width": 512, "height": 256}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(OBJECTS, first_id)],
        "annotations": [
            {
                "id": 50 + n,
                "image_id": 7,
                "category_id": CLASSES[n] + first_id,
                "bbox": [x1, y1, x2 - x1 + extra, y2 - y1 + extra],
            }
            for n, (x1, y1, x2, y2) in enumerate(BOXES)
        ],
    }


def write_graph_file(folder):
    objects = [{"label": label, "box": box} for label, box in zip(EXPECTED[1], BOXES, strict=True)]
    relations = [{"subject": s, "predicate": PREDICATES[p], "object": o} for s, o, p in ROWS]
    line = {"file_name": "7.jpg", "objects": objects, "relations": relations, "comment": "any"}
    save(folder / "test.jsonl", line)
    save(folder / "vocabulary.json", {"objects": OBJECTS, "predicates": PREDICATES})
    save(folder / "7.jpg", None)


def write_vg(folder):
    boxes = 2 * np.array(BOXES)
    table = {
        "split": [2, 2],
        "img_to_first_box": [-1, 1],
        "img_to_last_box": [-1, 2],
        "img_to_first_rel": [-1, 0],
        "img_to_last_rel": [-1, 1],
        "boxes_1024": [
            [1, 1, 1, 1],
            *np.hstack([(boxes[:, :2] + boxes[:, 2:]) // 2, boxes[:, 2:] - boxes[:, :2]]),
        ],
        "labels": [[3], [2], [1]],
        "relationships": np.array(ROWS)[:, :2] + 1,
        "predicates": np.array(ROWS)[:, 2:] + 1,
    }
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file.update(table)
    names = {"label_to_idx": OBJECTS, "predicate_to_idx": PREDICATES}
    save(
        folder / "VG-SGG-dicts.json",
        {k: {x: n for n, x in enumerate(v, 1)} for k, v in names.items()},
    )
    # The size is wrong, as some are in the official file, and 1592 has no row.
    save(
        folder / "image_data.json",
        [{"image_id": n, "width": 90, "height": 60} for n in (1592, 3, 7)],
    )
    save(folder / "VG_100K_2/7.jpg", None)


def write_vrd(folder):
    save(folder / "json_dataset/annotations_test.json", vrd_relations())
    save(folder / "json_dataset/objects.json", OBJECTS)
    save(folder / "json_dataset/predicates.json", PREDICATES)
    save(folder / "sg_dataset/sg_test_images/7.jpg", None)


def write_reldn(folder):
    save(folder / "detections_test.json", coco_detections(first_id=0, extra=1))
    save(folder / "new_annotations_test.json", vrd_relations())
    save(folder / "predicates.json", PREDICATES)
    save(folder / "test_images/7.jpg", None)


def write_pysgg(folder):
    save(folder / "annotations/categories_dict.json", {"obj": OBJECTS, "rel": PREDICATES})
    image = {
        "img_fn": "7",
        "img_size": [512, 256],
        "bbox": BOXES,
        "det_labels": CLASSES,
        "rel": ROWS,
    }
    save(folder / "annotations/vrd-test-anno.json", [image])
    save(folder / "images/7.jpg", None)


def write_coco(folder):
    predicates = [{"id": n, "name": name} for n, name in enumerate(["__background__", *PREDICATES])]
    relations = [
        {"image_id": 7, "subject_id": 50 + s, "object_id": 50 + o, "predicate_id": p + 1}
        for s, o, p in ROWS
    ]
    extra = {"rel_categories": predicates, "rel_annotations": relations}
    save(folder / "test/_annotations.coco.json", coco_detections(first_id=0, extra=0) | extra)
    save(folder / "test/7.jpg", None)


def write_openimages(folder):
    ends = [f"{x1 / 512},{x2 / 512},{y1 / 256},{y2 / 256}" for x1, y1, x2, y2 in BOXES]
    rows = [
        f"7,/m/{CLASSES[s]},/m/{CLASSES[o]},{ends[s]},{ends[o]},{PREDICATES[p]}" for s, o, p in ROWS
    ]
    attribute = f"7,/m/0,/m/wooden,{ends[1]},{ends[1]},is"
    save(folder / "x-test-vrd.csv", "\n".join([CSV_HEADER, *rows, attribute, ""]))
    save(
        folder / "x-classes-vrd.csv", "".join(f"/m/{n},{name}\n" for n, name in enumerate(OBJECTS))
    )
    save(folder / "x-relationships-description.csv", "on,on (top of)\nis,is\nrides,rides\n")
    save(folder / "test/7.jpg", None)


def write_plainly_named_coco(folder):
    write_coco(folder)
    (folder / "annotations").mkdir()
    (folder / "test/_annotations.coco.json").rename(folder / "annotations/instances_test2017.json")
    (folder / "test").rename(folder / "test2017")


def write_reltr(folder):
    save(folder / "test.json", coco_detections(first_id=1, extra=0))
    rows = [[s, o, p + 1] for s, o, p in ROWS]
    names = ["__background__", *PREDICATES]
    save(folder / "rel.json", {"test": {"7": rows}, "rel_categories": names})
    save(folder / "images/7.jpg", None)


def psg_content():
    image = {
        "file_name": "val2017/7.jpg",
        "image_id": "7",
        "width": 512,
        "height": 256,
        "pan_seg_file_name": "panoptic_val2017/7.png",
        "segments_info": [{"id": 70_000, "isthing": 1}, {"id": 300, "isthing": 0}],
        "annotations": [
            {"bbox": box, "bbox_mode": 0, "category_id": number}
            for box, number in zip(BOXES, CLASSES, strict=True)
        ],
        "relations": [*ROWS, ROWS[0]],  # a repeated test triplet counts once
    }
    unrelated = image | {"image_id": "9", "file_name": "val2017/9.jpg", "relations": []}
    return {
        "data": [image, image | {"image_id": "8"}, unrelated],
        "thing_classes": OBJECTS[:2],
        "stuff_classes": OBJECTS[2:],
        "predicate_classes": PREDICATES,
        "test_image_ids": ["7", "9"],
    }


def write_psg(folder):
    save(folder / "psg/psg.json", psg_content())
    save(folder / "coco/val2017/7.jpg", None)
    colours = np.zeros((256, 512, 3), np.uint8)
    colours[32:192, 16:128] = (112, 17, 1)  # 70,000
    colours[200:224, 64:384] = (44, 1, 0)  # 300
    (folder / "coco/panoptic_val2017").mkdir()
    Image.fromarray(colours).save(folder / "coco/panoptic_val2017/7.png")


def write_gqa200(folder):
    names = {"ind_to_classes": OBJECTS, "ind_to_predicates": PREDICATES}
    save(folder / "GQA_200_ID_Info.json", {k: ["__background__", *v] for k, v in names.items()})
    columns = {
        "filenames_all": ["6.jpg", "7.jpg"],
        "img_info_all": [{"width": 512, "height": 256}] * 2,
        "gt_boxes_all": [[], BOXES],
        "gt_classes_all": [[], [number + 1 for number in CLASSES]],
        "relationships_all": [[], [[s, o, p + 1] for s, o, p in ROWS]],
    }
    save(folder / "GQA_200_Test.json", columns)
    save(folder / "images/7.jpg", None)


WRITERS = [
    write_plainly_named_coco,
    write_reltr,
    write_psg,
    write_gqa200,
    write_graph_file,
    write_vg,
    write_vrd,
    write_reldn,
    write_pysgg,
    write_coco,
    write_openimages,
]


def text_files(folder):
    return sorted(p for p in folder.rglob("*") if p.suffix in (".json", ".jsonl", ".csv"))


def xywh(row):
    x1, y1, x2, y2 = BOXES[row]
    return {"x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1}


def write_gqa(folder):
    objects = {
        "50": xywh(0) | {"name": "马", "relations": [{"name": "rides", "object": "51"}]},
        "51": xywh(1) | {"name": "café", "relations": [{"name": "on", "object": "50"}]},
    }
    objects["50"]["attributes"] = ["brown"]
    image = {"width": 512, "height": 256, "weather": "sunny", "objects": objects}
    save(folder / "sceneGraphs/val_sceneGraphs.json", {"7": image})
    save(folder / "images/7.jpg", None)


def genome_objects():
    horse = xywh(0) | {"object_id": 50, "name": "马"}
    return horse, xywh(1) | {"object_id": 51, "names": [" Café", "bar"], "merged_object_ids": [9]}


def write_genome_relationships(folder):
    horse, cafe = genome_objects()
    relationships = [
        {"predicate": "RIDES", "subject": horse, "object": cafe},
        {"predicate": "on", "subject": cafe | {"object_id": 9}, "object": horse},
        {"predicate": "", "subject": cafe, "object": horse},
    ]
    save(folder / "relationships.json", [{"image_id": 7, "relationships": relationships}])
    attributes = [horse | {"attributes": ["Brown ", "brown"]}]
    save(folder / "attributes.json", [{"image_id": 7, "attributes": attributes}])
    save(folder / "image_data.json", [{"image_id": 7, "width": 90, "height": 60}])
    save(folder / "VG_100K_2/7.jpg", None)


def write_genome_scene_graphs(folder):
    horse, cafe = genome_objects()
    relationships = [
        {"predicate": predicate, "subject_id": subject, "object_id": object_}
        for subject, predicate, object_ in ((50, "rides", 51), (51, "ON", 50), (50, "near", 404))
    ]
    objects = [horse | {"attributes": ["brown"]}, cafe]
    record = {"image_id": 7, "objects": objects, "relationships": relationships}
    save(folder / "scene_graphs.json", [record])
    save(folder / "images/7.jpg", None)


def write_sgb_predictions(folder, scale=1000 / 512, **info):
    prediction = {
        "bbox": (np.array(BOXES) * scale).tolist(),
        "bbox_labels": [2, 1],
        "bbox_scores": [0.9, 0.5],
        "rel_pairs": [[0, 1], [1, 0]],
        "rel_labels": [2, 1],
        "rel_scores": [0.8, 0.6],
    }
    save(folder / "custom_prediction.json", {"0": prediction})
    info["idx_to_files"] = ["/another/machine/7.jpg"]
    info["ind_to_classes"] = ["__background__", *OBJECTS]
    info["ind_to_predicates"] = ["__background__", *PREDICATES]
    save(folder / "custom_data_info.json", info)
    save(folder / "7.jpg", None)


FREE_TEXT_WRITERS = [write_gqa, write_genome_relationships, write_genome_scene_graphs]
