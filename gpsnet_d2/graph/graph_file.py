"""The graph file: JSON Lines, one image a line. docs/data.md describes it."""

import codecs
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import describe_mismatch, parse_json, read_json, replacing
from gpsnet_d2.graph.masks import PanopticSegment
from gpsnet_d2.graph.problems import Problems, only_usable
from gpsnet_d2.graph.scene_graph import Extras, SceneGraph, TopK, optional_scores
from gpsnet_d2.graph.vocabulary import Vocabulary

FORMAT_VERSION = 1
VOCABULARY_FILE = "vocabulary.json"
MAX_LINE_BYTES = 256 * 2**20

Name = Annotated[str, msgspec.Meta(min_length=1)]
Index = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Length = Annotated[int, msgspec.Meta(gt=0, le=2**31)]


class _Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Refuses unknown keys, so that only a line that has some pays for gathering them."""


class _Object(_Record, kw_only=True):
    label: Name | None = None
    box: tuple[float, float, float, float]
    score: float | None = None
    concepts: Sequence[str] = ()
    segmentation: Any = None


class _Relation(_Record):
    subject: Index
    predicate: Name
    object: Index
    score: float | None = None
    concepts: Sequence[str] = ()


class _Line(_Record, kw_only=True):
    file_name: Name
    image_id: int | str | None = None
    frame: Annotated[int, msgspec.Meta(ge=0, le=2**31)] | None = None
    time: float | None = None
    width: Length | None = None
    height: Length | None = None
    ignore_exif: bool = False
    nominal_size: bool = False
    objects: list[_Object]
    relations: list[_Relation] | None = None
    cut: TopK | list[TopK] | None = None
    version: int = FORMAT_VERSION


_LINE_DECODER = msgspec.json.Decoder(_Line, strict=False)


def _concepts(items: Sequence[_Object] | Sequence[_Relation]) -> list[Sequence[str]] | None:
    concepts = [item.concepts for item in items]
    return concepts if any(concepts) else None


def _to_graph(line: _Line, folder: str, place: str) -> SceneGraph:
    if line.version > FORMAT_VERSION:
        raise ValueError(f"format version {line.version} needs a newer gpsnet_d2")
    objects, relations = line.objects, line.relations or []
    masks = [item.segmentation or None for item in objects]
    subject_rows = [relation.subject for relation in relations]
    object_rows = [relation.object for relation in relations]
    return SceneGraph(
        file_name=line.file_name,
        path=os.path.join(folder, line.file_name),  # noqa: PTH118 (ten times as fast)
        boxes=np.fromiter(chain.from_iterable([item.box for item in objects]), np.float64),
        labels=[item.label for item in objects],
        pairs=np.array([subject_rows, object_rows]).T,
        predicates=[relation.predicate for relation in relations],
        width=line.width,
        height=line.height,
        image_id=line.image_id,
        object_scores=optional_scores([item.score for item in objects]),
        relation_scores=optional_scores([relation.score for relation in relations]),
        segmentations=masks if any(masks) else None,
        ignore_exif=line.ignore_exif,
        nominal_size=line.nominal_size,
        cuts=(line.cut,) if isinstance(line.cut, TopK) else tuple(line.cut or ()),
        place=place,
        object_concepts=_concepts(objects),
        relation_concepts=_concepts(relations),
        frame=line.frame,
        time=line.time,
    )


def _pop_extras(fields: Any, record: type[_Record]) -> Extras:
    """Remove and return the keys that `record` lacks. A value of the wrong type is left alone."""
    if not isinstance(fields, dict):
        return {}
    unknown = [key for key in fields if key not in record.__struct_fields__]
    return {key: fields.pop(key) for key in unknown}


def _pop_extras_of_each(items: Any, record: type[_Record]) -> list[Extras] | None:
    if not isinstance(items, list):
        return None
    extras = [_pop_extras(item, record) for item in items]
    return extras if any(extras) else None


def _decode_with_extras(text: bytes, folder: str, place: str) -> SceneGraph:
    fields = parse_json(text, dict[str, Any])
    extras = _pop_extras(fields, _Line)
    object_extras = _pop_extras_of_each(fields.get("objects"), _Object)
    relation_extras = _pop_extras_of_each(fields.get("relations"), _Relation)
    try:
        line = msgspec.convert(fields, _Line, strict=False)
    except msgspec.ValidationError as error:
        raise describe_mismatch(text, error) from None
    graph = _to_graph(line, folder, place)
    graph.extras = extras or None
    graph.object_extras = object_extras
    graph.relation_extras = relation_extras
    return graph


def decode_graph(text: bytes, folder: str = "", place: str = "") -> SceneGraph:
    """Parse one line, or raise a ValueError. Relative file names start at `folder`."""
    try:
        line = _LINE_DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # The line has unknown keys, or an error, which this slower way describes.
        return _decode_with_extras(text, folder, place)
    return _to_graph(line, folder, place)


def _listed_scores(scores: np.ndarray | None, length: int) -> list[float | None]:
    if scores is None:
        return [None] * length
    is_missing = np.isnan(scores)
    if is_missing.any():
        return np.where(is_missing, None, scores).tolist()  # type: ignore[call-overload]
    return scores.tolist()


def _object_records(graph: SceneGraph) -> list[_Object]:
    num_objects = len(graph.boxes)
    rows = zip(
        graph.labels,
        graph.boxes.tolist(),
        _listed_scores(graph.object_scores, num_objects),
        graph.object_concepts or [()] * num_objects,
        graph.segmentations or [None] * num_objects,
        strict=True,
    )
    records = []
    for label, box, score, concepts, mask in rows:
        if isinstance(mask, PanopticSegment):
            mask = mask.to_rle()
        records.append(
            _Object(label=label, box=box, score=score, concepts=concepts, segmentation=mask)
        )
    return records


def _relation_records(graph: SceneGraph) -> list[_Relation]:
    num_relations = len(graph.pairs)
    subjects, objects = graph.pairs.T.tolist()
    rows = zip(
        subjects,
        objects,
        graph.predicates,
        _listed_scores(graph.relation_scores, num_relations),
        graph.relation_concepts or [()] * num_relations,
        strict=True,
    )
    return [
        _Relation(subject, predicate, object_, score, concepts)
        for subject, object_, predicate, score, concepts in rows
    ]


def _add_extras(fields: dict[str, Any], extras: Extras, record: type[_Record]) -> None:
    for key, value in extras.items():
        # Another format's key may have a name that means something else here.
        name = f"source_{key}" if key in record.__struct_fields__ else key
        fields[name] = value


def _with_extras(line: _Line, graph: SceneGraph) -> dict[str, Any]:
    fields = msgspec.to_builtins(line)
    _add_extras(fields, graph.extras or {}, _Line)
    if graph.object_extras:
        for item, extras in zip(fields["objects"], graph.object_extras, strict=True):
            _add_extras(item, extras, _Object)
    if graph.relation_extras:
        for item, extras in zip(fields["relations"], graph.relation_extras, strict=True):
            _add_extras(item, extras, _Relation)
    return fields


def encode_graph(graph: SceneGraph) -> bytes:
    """Return the graph as one line of a graph file, with its newline."""
    line = _Line(
        file_name=graph.file_name,
        image_id=graph.image_id,
        frame=graph.frame,
        time=graph.time,
        width=graph.width,
        height=graph.height,
        ignore_exif=graph.ignore_exif,
        nominal_size=graph.nominal_size,
        objects=_object_records(graph),
        relations=_relation_records(graph),
        cut=graph.cuts[0] if len(graph.cuts) == 1 else list(graph.cuts) or None,
    )
    if graph.extras or graph.object_extras or graph.relation_extras:
        return msgspec.json.encode(_with_extras(line, graph)) + b"\n"
    return msgspec.json.encode(line) + b"\n"


def stream_graphs(path: Path, problems: Problems) -> Iterator[SceneGraph]:
    """Yield the graph of each line that parses, unchecked, and report the lines that do not."""
    try:
        file = path.open("rb", buffering=2**20)
    except OSError as error:
        raise GPSNetError(f"{path}: {error.strerror}") from None
    folder = str(path.absolute().parent)
    with file:
        for number in count(1):
            text = file.readline(MAX_LINE_BYTES)
            if not text:
                return
            place = f"{path}:{number}"
            if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise GPSNetError(f"{path}: this is UTF-16 text; save the file as UTF-8")
            if len(text) == MAX_LINE_BYTES:
                raise GPSNetError(f"{place}: the limit is {MAX_LINE_BYTES >> 20} MB in a line")
            text = text.removeprefix(codecs.BOM_UTF8).strip()
            if not text:
                continue
            if number == 1 and (text.startswith(b"[") or text == b"{"):
                raise GPSNetError(f"{place}: a graph file has one whole JSON object on each line")
            try:
                yield decode_graph(text, folder, place)
            except ValueError as error:
                problems.error(place, error)


def read_graphs(path: str | Path) -> Iterator[SceneGraph]:
    """Yield a file's graphs one by one. If any line has an error, raise for all at the end."""
    problems = Problems()
    yield from only_usable(stream_graphs(Path(path), problems), problems)


def write_graphs(path: str | Path, graphs: Iterable[SceneGraph]) -> None:
    """Write a graph file. An earlier one is replaced only once the new one is whole."""
    with replacing(Path(path)) as file:
        file.writelines(encode_graph(graph) for graph in graphs)


def read_vocabulary(path: Path) -> Vocabulary:
    """Read a vocabulary.json, in which no name may be listed twice."""
    vocabulary = read_json(path, Vocabulary)
    for names in (vocabulary.objects, vocabulary.predicates):
        repeated = [name for name, times in Counter(names).items() if times > 1]
        if repeated:
            raise GPSNetError(f"{path}: {min(repeated)!r} is listed twice")
    return vocabulary


def encode_vocabulary(vocabulary: Vocabulary) -> bytes:
    """Return the content of a vocabulary.json, one name a line."""
    names = {"objects": vocabulary.objects, "predicates": vocabulary.predicates}
    return msgspec.json.format(msgspec.json.encode(names)) + b"\n"


def write_vocabulary(path: Path, vocabulary: Vocabulary) -> None:
    with replacing(path) as file:
        file.write(encode_vocabulary(vocabulary))
