"""What several readers share."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import parse_json, read_json
from gpsnet_d2.graph.image_key import without_folders
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import Extras, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import fold
from gpsnet_d2.media.images import image_size

Reader = Callable[[Problems], SceneGraphDataset]
# Every format has `find_splits(path)`, which gives a reader for each split, or none if the path
# is not laid out in that format.
Splits = dict[str, Reader]
# A JSON object whose values are left unparsed.
RawObject = dict[str, msgspec.Raw]

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_HEADER_BYTES = 4096
_SAMPLED_IMAGES = 50


def split_files(path: Path, pattern: str) -> dict[str, Path]:
    """Return `path` or the files in it that match `pattern`, by what its `*` stands for."""
    candidates = sorted(path.glob(pattern)) if path.is_dir() else [path]
    start, end = pattern.split("*")
    return {
        file.name.removeprefix(start).removesuffix(end): file
        for file in candidates
        if file.match(pattern)
    }


def split_named_in(name: str) -> str | None:
    """Return train, val or test if a name such as `instances_val2017` says which."""
    match = _SPLIT_WORD.search(name.lower())
    return match[1] if match else None


def by_split(files: Sequence[Path]) -> dict[str, Path]:
    """Key files by the split in their names, or by the whole name where that is not enough."""
    splits = [split_named_in(file.stem) for file in files]
    return {
        split if split and splits.count(split) == 1 else file.stem: file
        for split, file in zip(splits, files, strict=True)
    }


def json_files(path: Path) -> list[Path]:
    """Return `path` if it is a JSON file, or those in it if it is a folder."""
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    return [
        file
        for file in candidates
        if file.suffix.lower() == ".json" and not file.name.startswith(".") and file.is_file()
    ]


def json_keys(path: Path) -> frozenset[str]:
    """Return the keys by which a JSON file's format is recognised.

    They are those of its outermost object. For a list they are the first item's, as `[].key`.
    For an object of objects, the first one's are added as `{}.key`.
    """
    status = path.stat()
    return _json_keys(path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=64)  # several formats ask about each file; the time and size renew the entry
def _json_keys(path: Path, modified: int, size: int) -> frozenset[str]:
    content: Any = read_json(path, RawObject | list[msgspec.Raw])  # type: ignore[arg-type]
    if isinstance(content, dict):
        keys, prefix, values = set(content), "{}", content.values()
    else:
        keys, prefix, values = set(), "[]", content
    first = bytes(next(iter(values), b""))
    if first.startswith(b"{"):
        try:
            keys.update(f"{prefix}.{key}" for key in parse_json(first, RawObject))
        except ValueError as error:
            raise GPSNetError(f"{path}: {error}") from None
    return frozenset(keys)


def csv_header_words(path: Path) -> set[str]:
    """Return the lower-case words near the start of a text file, where its header must be."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    # Without its zero bytes, UTF-16 is recognised too, so that its reader can say what is wrong.
    text = start.replace(b"\0", b"").decode(errors="replace")
    return set(re.findall(r"\w+", text.lower()))


def first_existing(candidates: Iterable[Path]) -> Path:
    """Return the first path that exists, or else the first, so that errors name the usual place."""
    candidates = list(candidates)
    return next((path for path in candidates if path.exists()), candidates[0]).absolute()


def locate_images(names: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Return the paths of images that all start at one of these folders: the one with most.

    The names may have Windows' separators. If they lead nowhere, as another machine's paths do,
    they are tried without their folders, unless two would then be the same.
    """
    spellings = [[name.replace("\\", "/") for name in names]]
    bare_names = [without_folders(name) for name in names]
    if len(set(bare_names)) == len(set(names)):
        spellings.append(bare_names)
    step = max(1, len(names) // _SAMPLED_IMAGES)

    def count_found(choice: tuple[Path, list[str]]) -> int:
        folder, spelling = choice
        # Unlike Path.is_file, this does not raise for a name that is too long.
        return sum(os.path.isfile(folder / name) for name in spelling[::step])  # noqa: PTH113

    choices = [(folder.absolute(), spelling) for spelling in spellings for folder in folders]
    best_folder, best_spelling = max(choices, key=count_found)
    return [str(best_folder / name) for name in best_spelling]


def stored_size(path: str | Path) -> tuple[int, int] | None:
    """Return the width and height of an image's stored pixels, or None if it cannot be read."""
    try:
        return image_size(path, ignore_exif=True)
    except GPSNetError:  # the checks report it
        return None


def corners(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    """Return x1, y1, x2, y2 of a box that is given by its top left corner and its size."""
    return x, y, x + width, y + height


def look_up(
    numbers: Iterable[Any], names: dict[Any, str], kind: str, place: str, problems: Problems
) -> list[str]:
    """Return the names of class numbers, and report the numbers that have none."""
    numbers = list(numbers)
    for number in sorted(set(numbers) - names.keys()):
        problems.error(place, f"{kind} {number} is not among the {len(names)} listed")
    stand_in = next(iter(names.values()), "")  # so that one mistake is not reported twice
    return [names.get(number) or stand_in for number in numbers]


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Rename later classes of one name, which Open Images has, to `name (2)` and so on."""
    counts: Counter[str] = Counter()
    result = []
    for name in names:
        counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return tuple(result)


def without_background(names: Sequence[str]) -> dict[int, str]:
    """Return a list's names by their places, less the first if it is named as background."""
    numbered = dict(enumerate(distinct_names(names)))
    if names and fold(names[0]) == "background":
        del numbered[0]
    return numbered


def other_keys(fields: dict[str, Any], known: Collection[str]) -> Extras:
    """Return the part of a JSON object that its reader has no use for, to be passed on."""
    return {key: value for key, value in fields.items() if key not in known}


def attributes_as_extras(attributes: Sequence[Sequence[str]]) -> list[Extras] | None:
    """Return the `object_extras` that hold each object's attributes, or None if there are none."""
    if not any(attributes):
        return None
    return [{"attributes": list(names)} if names else {} for names in attributes]
