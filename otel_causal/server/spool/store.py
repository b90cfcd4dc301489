"""The spool's SQLite file. Every method blocks, and only one thread may be in any at a time."""

from __future__ import annotations

import fcntl
import logging
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, NamedTuple

from otel_causal.basics import InputError
from otel_causal.server.spool.labels import Label, label_in
from otel_causal.server.usage import Usage

log = logging.getLogger(__name__)

# A released version must stay readable: add a migration and a test with each new one. They differ
# only in a row's label, which the column `signal` holds. So none needs room on a disk to be opened.
VERSION = 3
FILE_NAME = "spool.sqlite3"
_PAGE, _NO_LIMIT = 2**14, 2**30 - 1
_JOURNAL_BYTES = 2**20
_ROW_COST = 1000
_DELETING_SECONDS = 0.1  # for whatever is deleting the folder to finish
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


# A backlog is read by its label. All other rows are the pipeline's.
Reader = Label | None
PIPELINE: Reader = None


def reader_of(label: Label | None) -> Reader:
    return label if label and label.is_judged else PIPELINE


class Row(NamedTuple):
    id: int
    label: Label | None  # None if it is damaged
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


def is_abandoned(folder: Path) -> bool:
    """Whether it holds requests, and no process has it open."""
    path = folder / FILE_NAME
    with suppress(OSError, sqlite3.Error):
        if path.is_file() and next(_readable_requests(path), None):
            _locked(folder).close()
            return True
    return False


def _locked(folder: Path) -> IO[str]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = (folder / "lock").open("a")
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return lock


class Store:
    def __init__(self, folder: Path, budget: int) -> None:
        self._path, self._budget = folder / FILE_NAME, budget
        self.size = 0  # of the file's pages in use
        self.sizes: Counter[Label | None] = Counter()  # of the requests
        self.usage = Usage()
        self._lock = _locked(folder)
        self._open_or_replace()

    def _open_or_replace(self) -> None:
        try:
            self._open()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self.set_aside(str(error))

    def _open(self) -> None:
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
        self._limit_size()
        with suppress(OSError), open(f"{self._path}-journal", "ab") as journal:
            journal.write(bytes(max(_JOURNAL_BYTES - journal.tell(), 0)))
            for file in (self._path, Path(journal.name)):
                file.chmod(0o600)
        self._opened = self._path.stat()
        self._count_all()
        self._measure()

    def _count_all(self) -> None:
        self.sizes, self.usage = Counter(), Usage()
        self._count(self._db.execute("SELECT signal, sum(length(data)) FROM requests GROUP BY 1"))

    def _count(self, sizes: Iterable[tuple[str, int]]) -> None:
        for text, size in sizes:
            self.sizes[label := label_in(text)] += size or 0
            if not self.sizes[label]:
                del self.sizes[label]
            if label:
                self.usage.add(label.stream, size or 0)

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _limit_size(self) -> None:
        self._pragma(f"max_page_count = {max(self._budget // _PAGE, 4)}")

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
                saved += len(self._write([request]))
        told = "The spool is damaged (%s). It is kept as %s; %d of its requests could be read."
        log.error(told, cause, aside, saved)

    def damaged_files(self) -> int:
        return len(list(self._path.parent.glob("damaged-*")))

    def keep_undecodable(self, row: Row) -> None:
        aside = self._path.with_name(f"damaged-{time.time_ns()}.pb")
        aside.write_bytes(row.data)
        log.error("A request in the spool is damaged. It is kept as %s.", aside)

    @property
    def is_deleted(self) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), self._opened)
        except OSError:
            return True

    def _restore(self) -> None:
        """A deleted file can be read for as long as it is open, so copy it back, ids and all."""
        time.sleep(_DELETING_SECONDS)
        self._lock.close()
        self._lock = _locked(self._path.parent)
        Path(f"{self._path}-journal").unlink(missing_ok=True)
        self._path.touch(exist_ok=False)
        try:
            with closing(sqlite3.connect(self._path)) as copy:
                self._db.backup(copy)
        except sqlite3.Error:
            self._path.unlink()
            raise
        self._db.close()
        self._open()
        log.warning("The spool %s was deleted. It is made again, with all it held.", self._path)

    def write(
        self, requests: Sequence[tuple[Label, bytes]], delivered: Sequence[int] = ()
    ) -> list[int]:
        """Add some and delete others, all or nothing; return the new ids."""
        if self.is_deleted:
            self._restore()
        return self._write([(label.text, data) for label, data in requests], delivered)

    def _write(self, rows: Sequence[tuple[str, bytes]], delivered: Sequence[int] = ()) -> list[int]:
        select = "SELECT signal, -length(data) FROM requests WHERE id = ?"
        with self._db as db:
            gone = [found for id_ in delivered for found in db.execute(select, (id_,))]
            # In this order, since pages that are freed and used again would go in the journal.
            insert = "INSERT INTO requests (signal, data) VALUES (?, ?)"
            ids = [db.execute(insert, row).lastrowid or 0 for row in rows]
            db.executemany("DELETE FROM requests WHERE id = ?", [(id_,) for id_ in delivered])
            if rows:
                db.execute(f"PRAGMA user_version = {VERSION}")
        self._count([*gone, *((text, len(data or b"")) for text, data in rows)])
        self._measure()
        return ids

    def labels(self) -> dict[str, Label]:
        """By their text."""
        texts = self._db.execute("SELECT DISTINCT signal FROM requests")
        return {text: label for (text,) in texts if (label := label_in(text))}

    def relabel(self, text: str, labels: Sequence[Label]) -> None:
        """With several labels the rows are copied, even past the budget."""
        copy = "INSERT INTO requests (signal, data) SELECT ?, data FROM requests WHERE signal = ?"
        self._pragma(f"max_page_count = {_NO_LIMIT}")
        with self._db as db:
            db.executemany(copy, [(label.text, text) for label in labels[1:]])
            db.execute("UPDATE requests SET signal = ? WHERE signal = ?", (labels[0].text, text))
            db.execute(f"PRAGMA user_version = {VERSION}")
        self._limit_size()
        self._count_all()
        self._measure()

    def delete(self, delivered: Sequence[int]) -> None:
        """For a full disk. A few at a time fit the space that the journal keeps."""
        for start in range(0, len(delivered), 4):
            self._write([], delivered[start : start + 4])

    def start_afresh(self, delivered: Sequence[int]) -> bool:
        """If it has no other rows. This frees a disk that filled before the journal had space."""
        if {id_ for (id_,) in self._db.execute("SELECT id FROM requests")} - set(delivered):
            return False
        self._db.close()
        for suffix in ("", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._open()
        return True

    def read(self, reader: Reader, first_id: int, size: int) -> list[Row]:
        """The reader's rows from this id on: at least one, and until they come to `size` bytes."""
        rows: list[Row] = []
        query = "SELECT id, signal FROM requests WHERE id >= ? ORDER BY id"
        with closing(self._db.execute(query, (first_id,))) as cursor:
            for id_, text in cursor:
                if reader_of(label := label_in(text)) == reader:
                    found = self._db.execute("SELECT data FROM requests WHERE id = ?", (id_,))
                    rows.append(Row(id_, label, found.fetchone()[0]))
                    if (size := size - len(rows[-1].data) - _ROW_COST) <= 0:
                        break
        return rows

    def close(self) -> None:
        """Free pages still hold what was delivered, senders' keys included."""
        with suppress(sqlite3.Error, OSError):
            if not self.is_deleted:
                self.start_afresh([])
        self._db.close()
        self._lock.close()
