"""Reading the index of a graph file, which is built again whenever the file has changed."""

import hashlib
import os
import sqlite3
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import user_cache
from gpsnet_d2.search.indexing import IMAGES_PER_BLOCK, INDEX_VERSION, PLACE, POSTING, write_index
from gpsnet_d2.search.names import Term
from gpsnet_d2.search.query import Pattern

# A smaller file is indexed in memory for each query, which takes under a tenth of a second.
MIN_STORED_BYTES = 500_000
ROWS_PER_FETCH = 2000


def index_folder() -> Path:
    return user_cache() / "search"


def stamp_of(path: Path) -> str:
    """Return a text that changes with the file, even if its size and its date are put back."""
    status = path.stat()
    marks = (INDEX_VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return " ".join(map(str, marks))


class Index:
    """The index of the graph file `path`. Images are numbered from 0, in the file's order.

    Attributes:
        objects, predicates: the terms, in the order of their numbers.
    """

    def __init__(self, path: Path) -> None:
        self.stamp = stamp_of(path)
        if path.stat().st_size < MIN_STORED_BYTES:
            self._database = sqlite3.connect(":memory:")
            write_index(self._database, path, self.stamp)
        else:
            self._database = _open_stored(path, self.stamp)
        self.image_count: int = _about(self._database, "image_count")
        self.objects: list[Term] = _about(self._database, "objects", list[Term])
        self.predicates: list[Term] = _about(self._database, "predicates", list[Term])

    def close(self) -> None:
        self._database.close()

    def best_scores(self, pattern: Pattern) -> np.ndarray:
        """Return (images,) the best score of a matching triplet, or -inf where there is none."""
        conditions = ["1"]
        for column, numbers, terms in (
            ("subject", pattern.subjects, self.objects),
            ("predicate", pattern.predicates, self.predicates),
            ("object", pattern.objects, self.objects),
        ):
            if len(numbers) < len(terms):
                conditions.append(f"{column} IN ({', '.join(map(str, numbers))})")
        cursor = self._database.execute(
            f"SELECT images FROM postings WHERE {' AND '.join(conditions)}"
        )
        best = np.full(self.image_count, -np.inf)
        for rows in iter(lambda: cursor.fetchmany(ROWS_PER_FETCH), []):
            postings = np.frombuffer(b"".join(chain.from_iterable(rows)), POSTING)
            np.maximum.at(best, postings["image"].astype(np.intp), postings["score"].copy())
        return best

    def describe(self, images: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the file names of these images, and their places as an array of PLACE."""
        blocks, rows = np.divmod(images, IMAGES_PER_BLOCK)
        is_needed = np.bincount(blocks) > 0
        file_names: list[str] = []
        places = []
        for block in np.flatnonzero(is_needed).tolist():
            query = "SELECT file_names, places FROM images WHERE block = ?"
            block_names, block_places = self._database.execute(query, (block,)).fetchone()
            file_names += msgspec.msgpack.decode(block_names)
            places.append(block_places)
        # Where each image is among the blocks that were read.
        rows += (np.cumsum(is_needed)[blocks] - 1) * IMAGES_PER_BLOCK
        chosen_names = np.fromiter(file_names, object, len(file_names))[rows].tolist()
        return chosen_names, np.frombuffer(b"".join(places), PLACE).take(rows)


def _about(database: sqlite3.Connection, key: str, schema: Any = Any) -> Any:
    row = database.execute("SELECT value FROM about WHERE key = ?", (key,)).fetchone()
    return msgspec.msgpack.decode(row[0], type=schema)


def _open_read_only(stored: Path) -> sqlite3.Connection:
    # A stored index is replaced whole and never changed, so it needs no locks.
    return sqlite3.connect(f"{stored.as_uri()}?mode=ro&immutable=1", uri=True)


def _open_stored(path: Path, stamp: str) -> sqlite3.Connection:
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]
    stored = index_folder() / f"{name}.sqlite"
    if not _is_current(stored):
        _remove_outdated()
        _build(stored, path, stamp)
    return _open_read_only(stored)


def _is_current(stored: Path) -> bool:
    """Return whether an index opens, and its graph file is still as it was."""
    try:
        with closing(_open_read_only(stored)) as database:
            source = Path(os.fsdecode(_about(database, "source")))
            return _about(database, "stamp") == stamp_of(source)
    except (sqlite3.Error, OSError):
        return False


def _remove_outdated() -> None:
    """Remove the indexes of files that have changed or gone, so that the cache does not grow."""
    for stored in index_folder().glob("*.sqlite"):
        if not _is_current(stored):
            with suppress(OSError):
                stored.unlink()


def _build(stored: Path, path: Path, stamp: str) -> None:
    partial = stored.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        # An index holds the names of images, so it is for the user alone.
        stored.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(partial)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            write_index(database, path, stamp)
        partial.replace(stored)
    except (sqlite3.Error, OSError) as error:
        raise GPSNetError(
            f"cannot index {path} in {stored.parent}: {error}. XDG_CACHE_HOME chooses the folder"
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()
