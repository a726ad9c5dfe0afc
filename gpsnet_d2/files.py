"""Reading JSON against a schema, and writing files whole or not at all."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from gpsnet_d2.errors import GPSNetError

T = TypeVar("T")


def parse_json(text: bytes, schema: type[T]) -> T:
    """Parse `text`, or raise a ValueError that says where it departs from `schema`."""
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except (ValueError, RecursionError):
        pass
    # The standard parser is slower, but it takes a BOM and NaN, and its errors give a column.
    try:
        return msgspec.convert(json.loads(text), schema, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if b"\n" in text.strip() else ""
        raise ValueError(f"not valid JSON at {line}column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def read_json(path: Path, schema: type[T]) -> T:
    try:
        text = path.read_bytes()
        return parse_json(gzip.decompress(text) if path.suffix == ".gz" else text, schema)
    except OSError as error:
        raise GPSNetError(f"{path}: {error.strerror or error}") from None
    except (EOFError, ValueError, zlib.error) as error:
        raise GPSNetError(f"{path}: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it has been written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
