"""Reading JSON, tables and pickles safely, and writing files whole or not at all."""

import codecs
import csv
import gzip
import os
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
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
_JSON_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRING_OR_NAN = re.compile(_JSON_STRING + rb"|NaN")
_STRING_OR_BRACE = re.compile(rb"(" + _JSON_STRING + rb")(\s*:)?|[{}]")
_NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"


def _nan_as_null(text: bytes) -> bytes:
    if b"NaN" not in text:
        return text
    return _STRING_OR_NAN.sub(lambda token: b"null" if token[0] == b"NaN" else token[0], text)


def describe_mismatch(text: bytes, error: msgspec.ValidationError) -> ValueError:
    """Return the error to raise for valid JSON that does not fit its schema."""
    if b"NaN" in text and "got `null`" in str(error):
        return ValueError(f"{error}: a number is missing or not finite")
    return ValueError(str(error))


def _refuse_repeated_keys(text: bytes) -> None:
    """Raise a ValueError if an object in valid JSON has the same key twice."""
    open_objects: list[set[str]] = []
    for token in _STRING_OR_BRACE.finditer(text):
        string, colon = token.groups()
        if token[0] == b"{":
            open_objects.append(set())
        elif token[0] == b"}":
            open_objects.pop()
        elif colon:
            key = msgspec.json.decode(string)
            if key in open_objects[-1]:
                raise ValueError(f"the key {key!r} recurs")
            open_objects[-1].add(key)


def _describe_syntax_error(text: bytes, error: msgspec.DecodeError) -> str:
    """Restate the parser's byte offset as the line and column that an editor shows."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _NOT_UTF8
    match = re.search(r": (.*) \(byte (\d+)\)$", str(error))
    cause, offset = (match[1], int(match[2])) if match else ("it ends too soon", len(text))
    line_start = text.rfind(b"\n", 0, offset) + 1
    column = len(text[line_start:offset].decode(errors="replace")) + 1
    if b"\n" not in text.strip():
        return f"not valid JSON at column {column}: {cause}"
    line = text.count(b"\n", 0, offset) + 1
    return f"not valid JSON at line {line}, column {column}: {cause}"


def parse_json(text: bytes, schema: type[T], *, unique_keys: bool = False) -> T:
    """Parse `text`, or raise a ValueError that says where it departs from `schema`.

    NaN, which Python and pandas write for a missing number, is read as null.

    Args:
        unique_keys: refuse a repeated key, whose first value JSON would drop.
    """
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        value = msgspec.json.decode(_nan_as_null(text), type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise describe_mismatch(text, error) from None
    except msgspec.DecodeError as error:
        raise ValueError(_describe_syntax_error(text, error)) from None
    except UnicodeDecodeError:
        raise ValueError(_NOT_UTF8) from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if unique_keys:
        _refuse_repeated_keys(text)
    return value


def read_json(path: Path, schema: type[T], *, unique_keys: bool = False) -> T:
    """Read a JSON file, which may be gzipped, as `schema`. Errors name the file."""
    try:
        text = path.read_bytes()
        if path.suffix == ".gz":
            text = gzip.decompress(text)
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
        raise GPSNetError(f"{path}: {_NOT_UTF8}") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a BOM. Errors name the file."""
    with _opened_as_text(path) as file:
        return file.read()


def read_lines(path: Path) -> list[str]:
    """Read the lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _without_nul(line: str) -> str:
    if "\0" in line:  # as in UTF-16 without a BOM
        raise UnicodeError
    return line


def read_rows(
    path: Path, separators: str, *, header_word: str = "", strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and stripped cells of each row of a CSV file that is not empty.

    Args:
        separators: the commonest in the header is used; below it, a decimal comma could win.
        header_word: the header is the first line that holds it.
        strict: refuse a misplaced quote.
    """
    with _opened_as_text(path) as file:
        start = file.readlines(4096)
        headers = (line for line in start if line.strip() and header_word in line.lower())
        separator = max(separators, key=next(headers, "".join(start)).count)
        lines = (_without_nul(line) for line in chain(start, file))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                # Some programs put `sep=;` first, for Excel.
                if any(cells) and cells[0].lower() != "sep=":
                    yield reader.line_num, cells
        except csv.Error as error:
            raise GPSNetError(f"{path}:{reader.line_num}: {error}") from None


def read_table(path: Path) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Read a CSV file's header, and the place and cells of each row that is not empty."""
    rows = list(read_rows(path, ",;\t", strict=True))
    if len(rows) < 2:
        raise GPSNetError(f"{path}: a table needs a header, and rows under it")
    (first, header), *rows = rows
    width = max(number for number, name in enumerate(header, 1) if name)
    repeated = [name for name, count in Counter(header[:width]).items() if count > 1]
    if repeated:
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
    """Read a pickle of plain values and NumPy arrays. It cannot run code."""
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


def user_cache() -> Path:
    """Return our folder in the user's cache, for what cannot go beside data that is read-only."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "gpsnet_d2"


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    """Raise an error if `path` exists and the user has not passed --overwrite."""
    if path.exists() and not overwrite:
        raise GPSNetError(f"{path} exists; pass --overwrite, or choose another name")


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Add `path` to the system's errors that name no file, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None and not isinstance(error, BrokenPipeError):
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it has been written whole.

    Args:
        durable: also wait until it is on the disk, so that it outlasts a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming_errors(path), partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):  # a name that the user has never seen
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
