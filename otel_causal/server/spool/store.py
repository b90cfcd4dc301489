"""The spool's SQLite file. Every method blocks, and only one thread may be in any at a time."""

from __future__ import annotations

import fcntl
import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from otel_causal.basics import InputError

log = logging.getLogger(__name__)

# A released version must stay readable: add a migration and a test with each new one.
# In 2, a row may be for one exporter alone. A file stays at 1 until it has had such a row.
VERSION = 2
FILE_NAME = "spool.sqlite3"
_PAGE = 2**14
_JOURNAL_BYTES = 2**20
_SCHEMA = """
    BEGIN;
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, signal TEXT NOT NULL, data BLOB NOT NULL
    );
    PRAGMA user_version = 1;
    COMMIT;
"""
# A rollback journal, not a write-ahead log: a request is written once rather than twice, and
# the journal keeps its space, so that delivered requests can be deleted from a full disk.
_PRAGMAS = f"""
    PRAGMA page_size = {_PAGE};
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = PERSIST;
    PRAGMA journal_size_limit = -1;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
"""


class Row(NamedTuple):
    id: int
    lane: str  # its signal; and after a space, the name of the one exporter that it is for
    data: bytes


def is_damage(error: sqlite3.Error) -> bool:
    """SQLite's corruption errors have no subclass; a full or failing disk's do."""
    return type(error) is sqlite3.DatabaseError


def _readable_requests(path: Path) -> Iterator[tuple[str, bytes]]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
        db.execute("PRAGMA writable_schema = ON")  # also makes it accept a file that is cut short
        next_id = failures = 0
        while failures < 10_000:
            try:
                query = "SELECT id FROM requests WHERE id >= ? ORDER BY id LIMIT 1"
                if not (found := db.execute(query, (next_id,)).fetchall()):
                    return
                next_id = max(next_id, found[0][0])
                yield from db.execute("SELECT signal, data FROM requests WHERE id = ?", (next_id,))
            except sqlite3.DatabaseError:
                failures += 1
            next_id += 1


class Store:
    def __init__(self, folder: Path, budget: int) -> None:
        self._path, self._budget = folder / FILE_NAME, budget
        self.size = 0
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._open_or_replace()
            self.has_backlog = bool(self._db.execute("SELECT 1 FROM requests LIMIT 1").fetchall())
        except BlockingIOError:
            raise InputError(f"the spool {folder} is in use by another process") from None
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot use the spool {folder}: {cause}") from None

    def _open_or_replace(self) -> None:
        try:
            self._open()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self.set_aside(str(error))

    def _open(self) -> None:
        with suppress(OSError):  # SQLite's own error will say more
            for suffix in ("", "-journal"):
                Path(f"{self._path}{suffix}").touch(mode=0o600)
        self._db = sqlite3.connect(self._path, check_same_thread=False)
        version = self._pragma("user_version")
        if version > VERSION:
            raise InputError(
                f"{self._path} has format {version}, and this release reads up to {VERSION}:"
                " run the release that wrote it, or give --spool another folder"
            )
        self._db.executescript(_PRAGMAS)
        if not self._pragma("schema_version"):
            self._db.executescript(_SCHEMA)
        if self._db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("its integrity check failed")
        if self._pragma("user_version") < 1:
            raise sqlite3.DatabaseError("it is another program's database")
        self._pragma(f"max_page_count = {max(self._budget // _PAGE, 4)}")
        with suppress(OSError), open(f"{self._path}-journal", "ab") as journal:
            journal.write(bytes(max(_JOURNAL_BYTES - journal.tell(), 0)))
        self._measure()

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _measure(self) -> None:
        self.size = (self._pragma("page_count") - self._pragma("freelist_count")) * _PAGE

    def set_aside(self, cause: str) -> None:
        """Keep the damaged file under another name, and begin anew with what it yields."""
        with suppress(sqlite3.Error):
            self._db.close()
        aside = self._path.with_name(f"damaged-{time.time_ns()}.sqlite3")
        for suffix in ("-journal", ""):
            with suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
        self._open()
        saved = 0
        with suppress(sqlite3.Error):
            for request in _readable_requests(aside):
                saved += len(self.write([request]))
        told = "The spool is damaged (%s). It is kept as %s; %d of its requests could be read."
        log.error(told, cause, aside, saved)

    def damaged_files(self) -> int:
        return len(list(self._path.parent.glob("damaged-*")))

    def keep_undecodable(self, row: Row) -> None:
        aside = self._path.with_name(f"damaged-{time.time_ns()}.pb")
        aside.write_bytes(row.data)
        log.error("A request in the spool is damaged. It is kept as %s.", aside)

    def write(
        self, requests: Sequence[tuple[str, bytes]], delivered: Sequence[int] = ()
    ) -> list[int]:
        """Add some and delete others, all or nothing; return the new ids."""
        if requests and not self._path.exists():
            raise sqlite3.OperationalError("its file has been deleted; restart to begin a new one")
        with self._db as db:
            # In this order, since pages that are freed and used again would go in the journal.
            insert = "INSERT INTO requests (signal, data) VALUES (?, ?)"
            ids = [db.execute(insert, request).lastrowid or 0 for request in requests]
            db.executemany("DELETE FROM requests WHERE id = ?", [(id_,) for id_ in delivered])
            if any(" " in str(lane) for lane, _ in requests):
                db.execute(f"PRAGMA user_version = {VERSION}")
        self._measure()
        return ids

    def delete(self, delivered: Sequence[int]) -> None:
        """For a full disk. A few at a time fit the space that the journal keeps."""
        for start in range(0, len(delivered), 4):
            self.write([], delivered[start : start + 4])

    def start_afresh(self, delivered: Sequence[int]) -> bool:
        """If it has no other rows. This frees a disk that filled before the journal had space."""
        if {id_ for (id_,) in self._db.execute("SELECT id FROM requests")} - set(delivered):
            return False
        self._db.close()
        for suffix in ("", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._open()
        return True

    def read(self, first_id: int, size: int, lanes: Sequence[str], inside: bool) -> list[Row]:
        """Rows from this id on, inside these lanes or outside, until they come to `size` bytes."""
        rows, places = [], ", ".join("?" * len(lanes))
        query = f"""
            SELECT id, signal, data FROM requests
            WHERE id >= ? AND signal {"IN" if inside else "NOT IN"} ({places}) ORDER BY id
        """
        with closing(self._db.execute(query, (first_id, *lanes))) as cursor:
            while size > 0 and (found := cursor.fetchone()):
                rows.append(Row(*found))
                size -= len(rows[-1].data) + 1000
        return rows

    def close(self) -> None:
        self._db.close()
        self._lock.close()
