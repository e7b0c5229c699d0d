"""A tracker's answers and states in a SQL database that several processes share.

The answers are the record. The slots follow from them under one fit, which each owner's row names, and are made
again when a tracker with another fit meets that owner. Locking that row puts a learner's updates in order.
"""

from __future__ import annotations

import hashlib
import json
import os
import random
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Column, Double, LargeBinary, String, Text, bindparam, exc

from eigm.errors import DataError
from eigm.scoring.store import SHARED, Store, Taken

VERSION = 1
LONGEST_LABEL = 255  # characters of a learner or an id
NO_LEARNER = " "  # begins the name of any other owner, as no label does
AT_ONCE = 500  # owners in one statement
ATTEMPTS = 10  # at what another process may be doing at the same moment
LONGEST_RACE = 0.2  # seconds
DEADLOCK = "40P01"  # PostgreSQL's code
WAIT = 60  # seconds for SQLite's one writer

_LABEL = String(LONGEST_LABEL)
_SERIAL = sql.BigInteger().with_variant(sql.Integer, "sqlite")
TABLES = sql.MetaData()
VERSIONS = sql.Table(
    "eigm_version", TABLES, Column("version", sql.Integer, primary_key=True, autoincrement=False)
)
OWNERS = sql.Table(
    "eigm_learners",
    TABLES,
    Column("learner", _LABEL, primary_key=True),
    Column("fit", String(64), nullable=False),
    sqlite_with_rowid=False,
)
SLOTS = sql.Table(
    "eigm_states",
    TABLES,
    Column("learner", _LABEL, primary_key=True),
    Column("kind", String(16), primary_key=True),
    Column("digest", String(32), primary_key=True),  # of the key, which may be too long for an index
    Column("slot", Text, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)
ANSWERS = sql.Table(
    "eigm_answers",
    TABLES,
    Column("number", _SERIAL, primary_key=True),
    Column("learner", _LABEL, nullable=False, index=True),
    Column("correct", Double, nullable=False),
    Column("answer_id", _LABEL),
    Column("keywords", Text, nullable=False),  # JSON
)

_OWNERS, _KINDS, _DIGESTS = (
    bindparam(n, type_=String(), expanding=True) for n in ("owners", "kinds", "digests")
)
_LOCK = (
    sql.select(OWNERS.c.learner).where(OWNERS.c.learner.in_(_OWNERS)).order_by("learner").with_for_update()
)
_TAKEN = sql.select(*ANSWERS.c["learner", "correct", "answer_id", "keywords"]).order_by(ANSWERS.c.number)
_REWRITE = SLOTS.update().where(
    *(SLOTS.c[name] == bindparam(f"of_{name}") for name in ("learner", "kind", "digest"))
)
_IS_LEARNER = ~OWNERS.c.learner.startswith(NO_LEARNER)
_INSERT = {table: table.insert() for table in (OWNERS, SLOTS, ANSWERS)}


def _reading(*conditions: Any) -> Any:
    """Owners with their slots, in one statement so that they agree without a lock."""
    own = sql.and_(SLOTS.c.learner == OWNERS.c.learner, SLOTS.c.kind.in_(_KINDS), *conditions)
    columns = *OWNERS.c, SLOTS.c.slot, SLOTS.c.vector
    return sql.select(*columns).outerjoin(SLOTS, own).where(OWNERS.c.learner.in_(_OWNERS))


_READ_ALL, _READ_SOME = _reading(), _reading(SLOTS.c.digest.in_(_DIGESTS))


class Database:
    """`fit` names what makes the slots, and `replay` makes them from answers.

    `items` names the set of shared slots to use. Calls must hold the `lock`.
    """

    def __init__(
        self,
        url: Any,
        fit: str,
        items: str,
        sizes: Mapping[str, int],
        replay: Callable[[Store, Iterable[Taken]], None],
    ) -> None:
        self._fit, self._sizes, self._replay, self.lock = fit, sizes, replay, threading.Lock()
        self._shared = f"{NO_LEARNER}items {items}"
        if isinstance(url, os.PathLike) or (isinstance(url, str) and url and "://" not in url):
            url = sql.URL.create("sqlite", database=os.path.abspath(url))
        try:
            self._engine = _engine(sql.make_url(url))
        except (exc.ArgumentError, ImportError) as error:
            raise ValueError(
                "store is a file's path or a SQLAlchemy URL whose driver is installed, such as sqlite:///tutor.db "
                f"or, with eigm's `postgresql` extra, postgresql://user@host/tutor: {error}"
            ) from error
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        weakref.finalize(self, self._engine.dispose)
        _OPEN.add(self)
        try:
            versions = _retried(self._set_up)
        except exc.DBAPIError as error:
            raise DataError(f"cannot open the store {self._engine.url!r}: {error.orig}") from error
        if versions != [VERSION]:
            raise DataError(
                f"the store {self._engine.url!r} was made by a newer eigm (version {max(versions)}; this one reads "
                f"{VERSION}): upgrade eigm"
            )

    def _set_up(self) -> list[int]:
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            elif connection.dialect.name == "postgresql":  # workers that start together take turns
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(zlib.crc32(b"eigm"))))
            if sql.inspect(connection).has_table(VERSIONS.name) and (
                versions := list(connection.scalars(VERSIONS.select()))
            ):
                return versions
            self._begin_writing(connection)
            TABLES.create_all(connection)
            connection.execute(VERSIONS.insert(), {"version": VERSION})
            return [VERSION]

    def _begin_writing(self, connection: sql.Connection) -> None:
        if self._is_sqlite:  # which locks no single rows
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    @contextmanager
    def holding(
        self, learners: Sequence[str], keys: Collection[str] | None = None, *, writing: bool = False
    ) -> Iterator[Store]:
        """The learners' slots with these `keys`, or else all but, unless `writing`, those of answers' ids.

        If `writing`, no one else can change them meanwhile, and the changes are committed on leaving.
        """
        owners = sorted([*map(checked, learners), *[self._shared] * ("bank" in self._sizes)])
        with self._engine.connect() as connection:
            if not writing:
                store, stale = self._read(connection, owners, keys, with_ids=False)
                if not stale:
                    yield store
                    return
            new = _retried(lambda: self._locked(connection, owners))
            store, stale = self._read(connection, owners, keys, with_ids=writing)
            if stale and "bank" in self._sizes:  # a replay may name any item
                store.owners[SHARED] = self._read(connection, [self._shared], None, False)[0].owners[SHARED]
            before = store.listing()
            for some in _in_runs(stale):
                connection.execute(SLOTS.delete().where(SLOTS.c.learner.in_(some)))
                connection.execute(OWNERS.update().where(OWNERS.c.learner.in_(some)).values(fit=self._fit))
                self._replay(
                    store, map(_taken, connection.execute(_TAKEN.where(ANSWERS.c.learner.in_(some))).all())
                )
            yield store
            self._write(connection, store, before)
            for some in _in_runs(
                [owner for owner in new if owner not in store.owners and owner != self._shared]
            ):
                connection.execute(OWNERS.delete().where(OWNERS.c.learner.in_(some)))
            connection.commit()

    def _locked(self, connection: sql.Connection, owners: list[str]) -> list[str]:
        """Begin a transaction that holds the owners' rows, and return those that had to be added."""
        connection.rollback()
        self._begin_writing(connection)
        found = {owner for some in _in_runs(owners) for owner in connection.scalars(_LOCK, {"owners": some})}
        if new := [owner for owner in owners if owner not in found]:
            connection.execute(_INSERT[OWNERS], [{"learner": owner, "fit": self._fit} for owner in new])
        return new

    def _read(
        self, connection: sql.Connection, owners: list[str], keys: Collection[str] | None, with_ids: bool
    ) -> tuple[Store, list[str]]:
        """The slots that this fit made, and the owners whose slots another made."""
        store, stale = Store(self._sizes, journal=[]), {}
        wanted = {"kinds": [kind for kind in self._sizes if with_ids or kind != "answer"]}
        if keys is not None:
            wanted = {"kinds": list({_kind(key) for key in keys}), "digests": list(map(_digest, keys))}
        for some in _in_runs(owners):
            found = connection.execute(_READ_ALL if keys is None else _READ_SOME, wanted | {"owners": some})
            for owner, fit, key, vector in found.all():
                if owner == self._shared:
                    store.owners[SHARED] |= {key: vector} if key else {}
                elif fit != self._fit:
                    stale[owner] = True
                elif key is not None:
                    store.owners.setdefault(owner, {})[key] = vector
        return store, list(stale)

    def _write(
        self, connection: sql.Connection, store: Store, before: Mapping[str, Mapping[str, bytes]]
    ) -> None:
        added, changed = [], []
        for owner, own in store.owners.items():
            held = before.get(owner, {})
            for key, vector in own.items():
                if held.get(key) != vector:
                    where = {"learner": owner or self._shared, "kind": _kind(key), "digest": _digest(key)}
                    if key in held:
                        changed.append(
                            {f"of_{name}": part for name, part in where.items()} | {"vector": vector}
                        )
                    else:
                        added.append(where | {"slot": checked(key, None), "vector": vector})
        answers = [
            {
                "learner": who,
                "correct": y,
                "answer_id": checked(own_id) or None,
                "keywords": json.dumps(columns),
            }
            for who, y, own_id, columns in store.journal or ()
        ]
        for statement, rows in ((_REWRITE, changed), (_INSERT[SLOTS], added), (_INSERT[ANSWERS], answers)):
            if rows:
                connection.execute(statement, rows)

    def forget(self, learner: str) -> None:
        with self._engine.connect() as connection:
            _retried(lambda: self._locked(connection, [checked(learner)]))
            for table in (ANSWERS, SLOTS, OWNERS):
                connection.execute(table.delete().where(table.c.learner == learner))
            connection.commit()
            if self._is_sqlite:  # its journal still holds the deleted pages
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def has_mark(self, mark: str) -> bool:
        return f"{NO_LEARNER}history {mark}" in self

    def put_mark(self, mark: str) -> None:
        with self._engine.connect() as connection:
            _retried(lambda: self._locked(connection, [f"{NO_LEARNER}history {mark}"]))
            connection.commit()

    def _rows(self, query: Any) -> Sequence[Any]:
        with self._engine.connect() as connection:
            return connection.execute(query).all()

    def learners(self) -> list[str]:
        return sorted(name for (name,) in self._rows(sql.select(OWNERS.c.learner).where(_IS_LEARNER)))

    def answers(self) -> list[Taken]:
        return list(map(_taken, self._rows(_TAKEN)))

    def __len__(self) -> int:
        return self._rows(sql.select(sql.func.count()).where(_IS_LEARNER))[0][0]

    def __contains__(self, learner: str) -> bool:
        return bool(self._rows(OWNERS.select().where(OWNERS.c.learner == checked(learner))))

    def disconnect(self) -> None:
        """Close the connections. The next call opens another."""
        if not isinstance(self._engine.pool, sql.StaticPool):  # that one is the database
            self._engine.dispose()


def checked(label: str, longest: int | None = LONGEST_LABEL) -> str:
    """A label that every database keeps as it is."""
    if len(label) > (longest or len(label)):
        raise DataError(f"{label[:40]!r}... is longer than the store's limit of {longest} characters")
    if "\0" in label or label.encode(errors="ignore").decode() != label:
        raise DataError(f"{label!r} holds a NUL or an undecodable character, which a store cannot keep")
    return label


def _engine(url: sql.URL) -> sql.Engine:
    if url.get_backend_name() != "sqlite":
        return sql.create_engine(
            url, hide_parameters=True, pool_pre_ping=True, isolation_level="READ COMMITTED"
        )
    in_memory = url.database in (None, "", ":memory:")
    engine = sql.create_engine(
        url,
        hide_parameters=True,
        poolclass=sql.StaticPool if in_memory else sql.QueuePool,
        connect_args={
            "check_same_thread": False,
            "timeout": float(url.normalized_query.get("timeout", [WAIT])[0]),
        },
    )
    settings = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
    sql.event.listen(engine, "connect", lambda connection, _: connection.executescript(settings))
    return engine


def _retried(function: Callable[[], Any]) -> Any:
    """For what fails if another process creates the same table or row at once, or takes locks in another order."""
    for _ in range(ATTEMPTS - 1):
        began = time.monotonic()
        try:
            return function()
        except exc.DBAPIError as error:
            is_race = (
                isinstance(error, exc.IntegrityError) or getattr(error.orig, "sqlstate", None) == DEADLOCK
            )
            if not is_race and time.monotonic() - began > LONGEST_RACE:  # a time-out
                raise
            time.sleep(random.SystemRandom().uniform(0, 0.05))
    return function()


def _in_runs(owners: list[str]) -> Iterator[list[str]]:
    return (owners[first : first + AT_ONCE] for first in range(0, len(owners), AT_ONCE))


def _kind(key: str) -> str:
    return key.partition(" ")[0]


def _digest(key: str) -> str:
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=16).hexdigest()


def _taken(row: Any) -> Taken:
    return Taken(row[0], row[1], row[2] or "", json.loads(row[3]))


# A connection that crosses a fork garbles a server's replies, and makes SQLite trust locks that the child lacks.
_OPEN: weakref.WeakSet[Database] = weakref.WeakSet()
_paused: list[Database] = []


def _pause() -> None:
    for database in list(_OPEN):
        database.lock.acquire()
        _paused.append(database)
        database.disconnect()


def _resume() -> None:
    while _paused:
        _paused.pop().lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
