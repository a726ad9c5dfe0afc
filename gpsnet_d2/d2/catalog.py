"""Between `SceneGraph` and Detectron2's data set dicts, catalogs and `Instances`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode, Instances

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.masks import encode_mask
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.problems import Problems, only_usable
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.label_graph.graph import LabelGraph


def to_dataset_dict(graph: SceneGraph, vocabulary: Vocabulary) -> dict[str, Any]:
    """Return Detectron2's dict, plus `relations`: rows of subject, object, predicate."""
    annotations = [
        {
            "bbox": box,
            "bbox_mode": BoxMode.XYXY_ABS,
            "category_id": vocabulary.object_index[label],
            "label": label,
        }
        for box, label in zip(graph.boxes.tolist(), graph.labels, strict=True)
    ]
    for annotation, mask in zip(annotations, graph.segmentations or (), strict=False):
        if mask:
            annotation["segmentation"] = mask
    predicates = vocabulary.predicate_index.numbers(graph.predicates)
    size = {"width": graph.width, "height": graph.height} if graph.width and graph.height else {}
    return {
        "file_name": graph.path,
        "image_id": graph.path if graph.image_id is None else graph.image_id,
        "ignore_exif": graph.ignore_exif,
        "annotations": annotations,
        "relations": np.column_stack([graph.pairs, predicates]).tolist(),
        **size,
    }


def true_boxes(record: dict[str, Any]) -> np.ndarray:
    """Return the (N, 4) x1, y1, x2, y2 of a data set dict's annotations."""
    boxes = [
        BoxMode.convert(item["bbox"], item["bbox_mode"], BoxMode.XYXY_ABS)
        for item in record.get("annotations", ())
    ]
    return np.array(boxes, np.float64).reshape(-1, 4)


def true_classes(record: dict[str, Any]) -> np.ndarray:
    """Return the (N,) class numbers of a data set dict's annotations."""
    return np.array([item["category_id"] for item in record.get("annotations", ())], np.int64)


def true_relations(record: dict[str, Any]) -> np.ndarray:
    """Return a data set dict's (E, 3) rows of subject, object and predicate."""
    return np.array(record.get("relations", ()), np.int64).reshape(-1, 3)


def _from_dataset_dict(record: dict[str, Any], vocabulary: Vocabulary, place: str) -> SceneGraph:
    classes, relations = true_classes(record), true_relations(record)
    for numbers, names in ((classes, vocabulary.objects), (relations[:, 2], vocabulary.predicates)):
        wrong = [number for number in numbers if not 0 <= number < len(names)]
        if wrong:
            raise GPSNetError(f"{place}: class {wrong[0]} is not one of {len(names)}, from 0")
    masks = [item.get("segmentation") for item in record.get("annotations", ())]
    return SceneGraph(
        file_name=record["file_name"],
        path=record["file_name"],
        boxes=true_boxes(record),
        labels=[vocabulary.objects[number] for number in classes],
        pairs=relations[:, :2],
        predicates=[vocabulary.predicates[number] for number in relations[:, 2]],
        width=record.get("width"),
        height=record.get("height"),
        image_id=record.get("image_id"),
        ignore_exif=record.get("ignore_exif", False),
        segmentations=masks if any(masks) else None,
        place=place,
    )


@dataclass(frozen=True)
class CatalogEntry:
    """Gives Detectron2 its dicts, and us the graphs that they come from."""

    load: Callable[[], SceneGraphDataset]

    def __call__(self) -> list[dict[str, Any]]:
        dataset = self.load()
        return [to_dataset_dict(graph, dataset.vocabulary) for graph in dataset.graphs]


def load_registered(name: str) -> SceneGraphDataset:
    """Load a data set of Detectron2's catalog, whether we registered it or the user did."""
    if name not in DatasetCatalog:
        raise GPSNetError(f"no data set is registered as {name!r}")
    entry = DatasetCatalog[name]
    if isinstance(entry, CatalogEntry):
        return entry.load()
    records, metadata = entry(), MetadataCatalog.get(name)
    if not (metadata.get("thing_classes") and metadata.get("predicate_classes")):
        raise GPSNetError(f"the metadata of {name!r} needs thing_classes and predicate_classes")
    vocabulary = Vocabulary(tuple(metadata.thing_classes), tuple(metadata.predicate_classes))
    graphs = [
        _from_dataset_dict(record, vocabulary, f"{name}[{number}]")
        for number, record in enumerate(records)
    ]
    return SceneGraphDataset(list(only_usable(graphs, Problems())), vocabulary)


def vocabulary_from_config(cfg: CfgNode) -> Vocabulary:
    """Return the names of the model's outputs: the config's, or else the training set's."""
    if cfg.MODEL.OBJECT_NAMES:
        return Vocabulary(tuple(cfg.MODEL.OBJECT_NAMES), tuple(cfg.MODEL.PREDICATE_NAMES))
    if not cfg.DATASETS.TRAIN:
        raise GPSNetError("the config has neither MODEL.OBJECT_NAMES nor DATASETS.TRAIN")
    return load_registered(cfg.DATASETS.TRAIN[0]).vocabulary


def set_vocabulary(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    """Set the names of the model's outputs, and their counts."""
    cfg.MODEL.OBJECT_NAMES = list(vocabulary.objects)
    cfg.MODEL.PREDICATE_NAMES = list(vocabulary.predicates)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
    cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(vocabulary.predicates)


def training_sets(cfg: CfgNode) -> list[str]:
    """Return the names of the training sets with images, and then of those without."""
    return [*cfg.DATASETS.TRAIN, *cfg.DATASETS.LAYOUTS]


def concept_graph(cfg: CfgNode, key: str) -> LabelGraph | None:
    """Load MODEL.LABEL_GRAPH.OBJECTS or PREDICATES, with its last layer in the model's order."""
    source = cfg.MODEL.LABEL_GRAPH[key]
    if not source:
        return None
    graph, vocabulary = LabelGraph.load(source), vocabulary_from_config(cfg)
    try:
        if len(graph.layers) < 2:
            raise GPSNetError("there is no layer above the labels")
        return graph.ending_in(getattr(vocabulary, key.lower()))
    except GPSNetError as error:
        raise GPSNetError(f"MODEL.LABEL_GRAPH.{key} {source[:200]}: {error}") from None


def to_model_output(instances: Instances) -> ModelOutput:
    """Return a model's `Instances` as plain arrays."""
    instances = instances.to("cpu")
    output = ModelOutput(
        boxes=instances.pred_boxes.tensor.numpy(),
        classes=instances.pred_classes.numpy(),
        scores=instances.scores.numpy(),
    )
    if instances.has("pred_masks"):
        output.segmentations = [encode_mask(mask) for mask in instances.pred_masks.numpy()]
    if instances.has("node_features"):
        output.node_features = instances.node_features.numpy()
    if instances.has("pred_relations"):
        relations = instances.pred_relations
        output.pairs = relations.pairs.numpy()
        output.predicates = relations.predicates.numpy()
        output.relation_scores = relations.scores.numpy()
        output.top_k = relations.top_k
        if relations.features is not None:
            output.edge_features = relations.features.numpy()
    return output


def to_scene_graph(instances: Instances, vocabulary: Vocabulary, source: SceneGraph) -> SceneGraph:
    """Return a model's output as a graph, under the name and id of the image's `source`."""
    height, width = instances.image_size
    return to_model_output(instances).to_graph(vocabulary, source, (int(width), int(height)))
