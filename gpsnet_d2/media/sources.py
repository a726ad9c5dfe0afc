"""From the files and folders that a user names, to the images and frames in them."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.media.earlier_output import files_written_in
from gpsnet_d2.media.images import LoadedImage, load_image
from gpsnet_d2.media.kinds import Kind, is_video, kind_of

_SUFFIXES_SHOWN = 6


def find_files(inputs: Iterable[str | Path]) -> list[str]:
    """Return the resolved path of each named file, and of each image and video in named folders.

    A line on standard error says how many other files a folder holds.
    """
    paths = []
    for item in inputs:
        found = _media_in(Path(item)) if Path(item).is_dir() else [Path(item)]
        paths += [os.path.realpath(path) for path in found]
    return list(dict.fromkeys(paths))


def _media_in(folder: Path) -> list[Path]:
    # The folder may itself be the pictures/ of its parent's results.
    our_files = {os.path.realpath(path) for path in files_written_in(folder.resolve().parent)}
    media = []
    passed_over: Counter[str] = Counter()
    for parent, names in _walk(folder):
        our_files.update(os.path.realpath(path) for path in files_written_in(parent))
        for name in names:
            path = parent / name
            if our_files and os.path.realpath(path) in our_files:
                passed_over["from earlier results"] += 1
            elif kind_of(path) is Kind.OTHER:
                passed_over[path.suffix.lower() or "without a suffix"] += 1
            else:
                media.append(path)

    summary = _summary(passed_over)
    if not media:
        raise GPSNetError(f"{folder} holds no images or videos{summary and '; '}{summary}")
    if summary:
        print(f"note: in {folder}, {summary}", file=sys.stderr)
    return sorted(media, key=str)


def _summary(passed_over: Counter[str]) -> str:
    total = sum(passed_over.values())
    if not total:
        return ""
    commonest = sorted(passed_over, key=lambda kind: (-passed_over[kind], kind))
    parts = [f"{passed_over[kind]} {kind}" for kind in commonest[:_SUFFIXES_SHOWN]]
    if len(commonest) > _SUFFIXES_SHOWN:
        parts.append("...")
    files = "1 file was" if total == 1 else f"{total} files were"
    return f"{files} passed over ({', '.join(parts)})"


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the names of its files. Links are followed; hidden names are not."""

    def fail(error: OSError) -> None:
        raise GPSNetError(f"{error.filename}: {error.strerror}")

    visited = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        resolved = os.path.realpath(parent)
        if resolved in visited:  # links may form a loop
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(parent), [name for name in names if not name.startswith(".")]


def is_video_frame(graph: SceneGraph) -> bool:
    """Return whether a graph's file is a video. An image may have a frame number too."""
    return graph.frame is not None and is_video(graph.path)


def load_source(graph: SceneGraph, short_side: int | None = None) -> LoadedImage:
    """Decode a graph's image or video frame, perhaps reduced towards `short_side`."""
    if graph.frame is None or not is_video_frame(graph):
        return load_image(graph.path, ignore_exif=graph.ignore_exif, short_side=short_side)
    from gpsnet_d2.media.videos import read_frame  # PyAV is slow to import

    return LoadedImage.of(read_frame(graph.path, graph.frame))


def pixels_of(graph: SceneGraph, short_side: int | None = None) -> np.ndarray:
    """Return only the (H, W, 3) RGB pixels of `load_source`."""
    return load_source(graph, short_side).pixels
