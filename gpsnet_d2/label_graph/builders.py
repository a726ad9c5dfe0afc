"""Label graphs from what users already have."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_table
from gpsnet_d2.graph.vocabulary import distinct_spellings, fold
from gpsnet_d2.label_graph.datasets.free_text import leaves_out_as_remarks
from gpsnet_d2.label_graph.graph import Edges, LabelGraph
from gpsnet_d2.label_graph.wordnet import DEBIAN_FOLDER, WordNet

# Two labels agree if one all but implies the other,
IMPLIED_SHARE = 0.9
# or if they come together often enough, and this many times more than by chance.
MIN_TOGETHER, MIN_LIFT = 3, 2.0


def names_in(cell: str) -> list[str]:
    """Return the labels of a table's cell, which `|` or `;` separates."""
    return [name.strip() for name in cell.replace(";", "|").split("|") if name.strip()]


def from_paths(layers: Sequence[str], paths: Sequence[Sequence[Sequence[str]]]) -> LabelGraph:
    """Build a hierarchy. A path has, for each layer from the coarsest, a list of labels.

    Parent and child are positive, other pairs of adjacent layers negative. So are two labels of
    a layer, unless they share a descendant.
    """
    labels = {
        layer: distinct_spellings([name for path in paths for name in path[number]])
        for number, layer in enumerate(layers)
    }
    edges = [
        Edges(pair, {parent: list(path[number + 1]) for parent in path[number]})
        for number, pair in enumerate(pairwise(layers))
        for path in paths
    ]
    graph = LabelGraph(labels, edges + [Edges(pair, negative="rest") for pair in pairwise(layers)])
    overlap = np.eye(graph.sizes[-1], dtype=np.float32)
    for number in reversed(range(len(layers))):
        if number < len(layers) - 1:
            children = (graph.between[number] > 0).astype(np.float32)
            overlap = (children @ overlap @ children.T > 0).astype(np.float32)
        graph.within[number][overlap == 0] = -1
    return graph


def from_hierarchy(table: str | Path) -> LabelGraph:
    """Read a CSV file with a column for each layer; fewer labels make a column coarser.

    For several parents, repeat the row or write `a|b`.
    """
    header, rows = read_table(Path(table))
    layers = [number for number, name in enumerate(header) if not leaves_out_as_remarks(name)]
    header = [header[number] for number in layers]
    paths = [[names_in(cells[number]) for number in layers] for _, cells in rows]
    for (place, _), path in zip(rows, paths, strict=True):
        if not all(path):
            name, layer = next(filter(None, path), ["the row"])[0], header[path.index([])]
            raise GPSNetError(f"{place}: {name!r} has no {layer!r}; an edge may not skip a layer")
    counts = [len({fold(name) for path in paths for name in path[n]}) for n in range(len(header))]
    order = np.argsort(counts, kind="stable")
    return from_paths([header[n] for n in order], [[path[n] for n in order] for path in paths])


def from_attributes(
    classes: Sequence[str], attributes: Sequence[str], matrix: np.ndarray
) -> LabelGraph:
    """Build the layers `classes`, which are rivals, and `attributes`, from a matrix of 0 and 1."""
    matrix = np.asarray(matrix)
    if matrix.shape != (len(classes), len(attributes)) or not np.isin(matrix, (0, 1)).all():
        raise GPSNetError(f"the matrix must be {len(classes)} x {len(attributes)}, of 0 and 1")
    rivals = Edges(("classes", "classes"), negative="rest")
    graph = LabelGraph({"classes": classes, "attributes": attributes}, [rivals])
    graph.between[0][:] = np.where(matrix, 1, -1)
    return graph


def _yes_or_no(cell: str, place: str) -> bool:
    with suppress(ValueError):
        value = float({"true": 1, "yes": 1, "false": 0, "no": 0}.get(cell.lower(), cell))
        if value in (0, 1):
            return bool(value)
    raise GPSNetError(f"{place} is {cell!r}, but must be 0 or 1")


def from_attribute_table(table: str | Path) -> LabelGraph:
    """Read a CSV file with a row for each class, and after its name a column an attribute."""
    header, rows = read_table(Path(table))
    matrix = [
        [
            _yes_or_no(cell, f"{place}: {name!r}")
            for name, cell in zip(header[1:], cells[1:], strict=True)
        ]
        for place, cells in rows
    ]
    try:
        return from_attributes([cells[0] for _, cells in rows], header[1:], np.array(matrix))
    except GPSNetError as error:
        raise GPSNetError(f"{table}: {error}") from None


def _set_edges(graph: LabelGraph, signs: np.ndarray) -> LabelGraph:
    """Of (L, L) signs between all labels, keep those inside a layer and between adjacent ones."""
    np.fill_diagonal(signs, 0)
    spans = [slice(*ends) for ends in pairwise([*graph.starts, len(graph.labels)])]
    graph.within = [signs[span, span].astype(np.int8) for span in spans]
    graph.between = [signs[both].astype(np.int8) for both in pairwise(spans)]
    return graph


def from_cooccurrence(layers: Mapping[str, Sequence[str]], labels: np.ndarray) -> LabelGraph:
    """Put positive edges where labels tend to come together, and negative where they never do.

    Args:
        labels: (images, labels of all layers) 1 for true, 0 for false, -1 for unknown.
    """
    graph = LabelGraph(layers)
    if labels.ndim != 2 or labels.shape[1] != len(graph.labels):
        raise GPSNetError(f"the labels must be (images, {len(graph.labels)}), not {labels.shape}")
    together, seen, both_known = np.zeros((3, labels.shape[1], labels.shape[1]), np.float32)
    for start in range(0, len(labels), 8192):
        block = labels[start : start + 8192]
        true, known = (block > 0).astype(np.float32), (block >= 0).astype(np.float32)
        together += true.T @ true
        seen += true.T @ known  # the row's label is true, and the column's known
        both_known += known.T @ known
    lift = together * both_known / np.maximum(seen * seen.T, 1)
    implied = (together >= IMPLIED_SHARE * np.minimum(seen, seen.T)) & (lift > 1)
    positive = implied | ((together >= MIN_TOGETHER) & (lift >= MIN_LIFT))
    negative = (together == 0) & (seen > 0) & (seen.T > 0)
    return _set_edges(graph, positive.astype(np.int8) - negative)


def from_wordnet_hypernyms(
    labels: Sequence[str],
    sizes: Sequence[int] = (),
    folder: str | Path = DEBIAN_FOLDER,
    senses: Mapping[str, int] | None = None,
) -> LabelGraph:
    """Build a hierarchy of nouns: layers `level 1`, `level 2` and so on, above `labels`.

    Args:
        sizes: about how many concepts each coarser layer has. Default: one of sqrt(labels).
        senses: WordNet's sense number, for the labels that are not meant in their first.
    """
    wordnet = WordNet(Path(folder))
    chains = [wordnet.chain(label, (senses or {}).get(label, 1)) for label in labels]
    unknown = [label for label, chain in zip(labels, chains, strict=True) if not chain]
    if unknown:
        raise GPSNetError(f"WordNet has no such noun or sense: {unknown}")
    sizes = sorted(sizes) or [round(len(labels) ** 0.5)]
    cuts = [wordnet.cut(chains, size) for size in sizes]
    paths = [[[name] for name in path] for path in zip(*cuts, labels, strict=True)]
    return from_paths([*(f"level {n + 1}" for n in range(len(cuts))), "labels"], paths)


def from_wordnet_similarity(
    layers: Mapping[str, Sequence[str]],
    folder: str | Path = DEBIAN_FOLDER,
    positive: float = 0.8,
    negative: float = 0.2,
) -> LabelGraph:
    """Put edges where the Wu-Palmer similarity is at least `positive`, or at most `negative`.

    A label that is no noun of WordNet, as many tags are not, gets no edges.
    """
    graph = LabelGraph(layers)
    similarity = WordNet(Path(folder)).similarity(graph.labels)
    return _set_edges(graph, (similarity >= positive).astype(np.int8) - (similarity <= negative))
