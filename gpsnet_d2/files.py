"""Reading JSON, tables and pickles safely, and writing files whole or not at all."""

import csv
import gzip
import json
import os
import pickle
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from gpsnet_d2.errors import GPSNetError

T = TypeVar("T")
RESOURCES = Path(__file__).parent / "resources"
# All that the weights and proposals of Detectron2's model zoo need.
_PICKLE_NAMES = {
    ("collections", "OrderedDict"),
    ("detectron2.structures.boxes", "BoxMode"),
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *(
        (f"numpy.{core}.{module}", name)
        for core in ("core", "_core")
        for module, name in (
            ("multiarray", "_reconstruct"),
            ("multiarray", "scalar"),
            ("numeric", "_frombuffer"),
        )
    ),
}


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(items)) < len(items):
        raise ValueError(f"the key {Counter(key for key, _ in items).most_common()[0][0]!r} recurs")
    return unique


def parse_json(text: bytes, schema: type[T], *, unique_keys: bool = False) -> T:
    """Parse `text`, or raise a ValueError that says where it departs from `schema`.

    Args:
        unique_keys: refuse a repeated key, whose first value JSON would drop.
    """
    if not unique_keys:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text, type=schema, strict=False)
    # The standard parser is slower, but it takes a BOM and NaN, and its errors give a column.
    hook = _without_repeats if unique_keys else None
    try:
        return msgspec.convert(json.loads(text, object_pairs_hook=hook), schema, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if b"\n" in text.strip() else ""
        raise ValueError(f"not valid JSON at {line}column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def read_json(path: Path, schema: type[T], *, unique_keys: bool = False) -> T:
    try:
        text = path.read_bytes()
        text = gzip.decompress(text) if path.suffix == ".gz" else text
        return parse_json(text, schema, unique_keys=unique_keys)
    except OSError as error:
        raise GPSNetError(f"{path}: {error.strerror or error}") from None
    except (EOFError, ValueError, zlib.error) as error:
        raise GPSNetError(f"{path}: {error}") from None


@contextmanager
def _opened_as_text(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise GPSNetError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise GPSNetError(f"{path}: not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path) -> str:
    with _opened_as_text(path) as file:
        return file.read()


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _without_nul(line: str) -> str:
    if "\0" in line:  # as in UTF-16 without a BOM
        raise UnicodeError
    return line


def read_rows(
    path: Path, separators: str, *, header_word: str = "", strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """The line number and stripped cells of each row of a CSV file that is not empty.

    Args:
        separators: the commonest in the header is used; below it, a decimal comma could win.
        header_word: the header is the first line that holds it.
        strict: refuse a misplaced quote.
    """
    with _opened_as_text(path) as file:
        start = file.readlines(4096)
        headers = (line for line in start if line.strip() and header_word in line.lower())
        separator = max(separators, key=next(headers, "".join(start)).count)
        lines = map(_without_nul, chain(start, file))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                # Some programs put `sep=;` first, for Excel.
                if any(cells := [cell.strip() for cell in row]) and cells[0].lower() != "sep=":
                    yield reader.line_num, cells
        except csv.Error as error:
            raise GPSNetError(f"{path}:{reader.line_num}: {error}") from None


def read_table(path: Path) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """A CSV file's header, and the place and cells of each row that is not empty."""
    if len(rows := list(read_rows(path, ",;\t", strict=True))) < 2:
        raise GPSNetError(f"{path}: a table needs a header, and rows under it")
    (first, header), *rows = rows
    width = max(number for number, name in enumerate(header, 1) if name)
    if repeated := [name for name, count in Counter(header[:width]).items() if count > 1]:
        raise GPSNetError(f"{path}:{first}: the header has {repeated[0]!r} twice")
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise GPSNetError(
                f"{path}:{line}: {len(cells)} cells, but the header, on line {first}, has {width}"
            )
    return header[:width], [(f"{path}:{line}", cells[:width]) for line, cells in rows]


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PICKLE_NAMES:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def read_pickled_arrays(path: Path) -> Any:
    """A pickle of plain values and NumPy arrays. It cannot run code."""
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise GPSNetError(f"{path} exists; pass --overwrite, or choose another name")


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it has been written whole.

    Args:
        durable: and only once it is on the disk, so that it outlasts a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
