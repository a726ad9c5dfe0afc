"""SUN397 with its three-level hierarchy, in the first of its official partitions."""

from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_table, read_text
from gpsnet_d2.structures.label_builders import from_paths, names_in
from gpsnet_d2.structures.label_graph import LabelGraph
from gpsnet_d2.structures.labelled_images import LabelledImages

LAYERS = ("coarse", "general", "scene")
COARSE_COLUMNS = 3


def _scene(category: str) -> str:
    """`/a/apartment_building/outdoor` is `apartment_building/outdoor`."""
    return category.strip("'/ ").split("/", 1)[-1]


def read_graph(folder: Path) -> LabelGraph:
    if (table := folder / "hierarchy_397.csv").exists():
        rows = [cells for _, cells in read_table(table)[1]]
        return from_paths(LAYERS, [[names_in(a), names_in(b), [_scene(c)]] for c, a, b in rows])

    import openpyxl

    book = openpyxl.load_workbook(folder / "hierarchy_three_levels/three_levels.xlsx")
    _, header, *marks = (row for row in book["SUN397"].values if any(row))
    names = [str(name).replace(",", "") for name in header]
    paths = []
    for row in marks:
        marked = [number for number, mark in enumerate(row) if mark == 1]
        coarse = [names[number] for number in marked if number <= COARSE_COLUMNS]
        paths.append([coarse, [names[n] for n in marked if n > COARSE_COLUMNS], [_scene(row[0])]])
    # The general concepts are listed for a scene, not under one of its coarse ones. So a scene
    # that has two coarse concepts does not say which of them a general one belongs to.
    graph = from_paths(LAYERS, paths)
    sure = np.full_like(graph.between[0], -1)
    for (name, *others), general, _ in (path for path in paths if path[0]):
        if not others:
            sure[graph.label_number(0, name), [graph.label_number(1, x) for x in general]] = 1
    graph.between[0] = np.where((sure > 0).any(axis=0), sure, graph.between[0])
    return graph


def read(folder: Path, split: str) -> LabelledImages:
    graph = read_graph(folder)
    name = f"{split.title()}ing_01.txt"
    listing = next(folder.glob(name), folder / "Partitions" / name)
    root, paths, classes = next(folder.glob("SUN397"), folder), [], []
    for number, line in enumerate(read_text(listing).split("\n"), 1):
        if line := line.strip().lstrip("/"):
            try:
                classes.append(graph.label_number(2, _scene(line.rpartition("/")[0])))
            except GPSNetError as error:
                raise GPSNetError(f"{listing}:{number}: {error}") from None
            paths.append(str(root / line))
    return LabelledImages.of_classes(graph, np.array(paths), 2, np.array(classes, np.int64))
