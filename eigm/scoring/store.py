"""Where a tracker keeps its slots, and their saved forms."""

from __future__ import annotations

import base64
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

SHARED = ""  # the owner of slots that all learners share; no learner has this name
SEEN = np.ones(1).tobytes()
STORED = np.dtype("<f8")


class Taken(NamedTuple):
    """An answer as a database keeps it."""

    learner: str
    correct: float
    answer_id: str  # or blank
    columns: dict[str, Any]


def key_for(kind: str, label: str) -> str:
    key = f"{kind} {label}"
    return key if kind == "answer" else sys.intern(key)  # one copy serves every learner


class Store:
    """Each owner's slots by key. A slot's vector is held as bytes, which the garbage collector never visits.

    Besides the step's kinds of slot, a learner has one of the kind "seen" for each item that they have answered, and
    one of the kind "answer" for each id, with its trace row. A `journal` gathers the answers for a database.
    """

    def __init__(self, sizes: Mapping[str, int], journal: list[Taken] | None = None) -> None:
        self.sizes, self.journal = sizes, journal
        self.owners: dict[str, dict[str, bytes]] = {SHARED: {}}

    def __contains__(self, learner: str) -> bool:
        return learner in self.owners

    def __len__(self) -> int:
        return len(self.owners) - 1

    def learners(self) -> list[str]:
        return [owner for owner in self.owners if owner != SHARED]

    def forget(self, learner: str) -> None:
        self.owners.pop(learner, None)

    def record(self, answers: Iterable[Taken]) -> None:
        if self.journal is not None:
            self.journal += answers

    def names(self, kind: str, owners: Iterable[str] | None = None) -> tuple[list[str], list[str]]:
        """The owners and labels of the slots of one kind."""
        prefix, owners = key_for(kind, ""), self.owners if owners is None else owners
        found = [
            (owner, key) for owner in owners for key in self.owners.get(owner, ()) if key.startswith(prefix)
        ]
        return [owner for owner, _ in found], [key[len(prefix) :] for _, key in found]

    def of(self, kind: str, owner: str) -> dict[str, np.ndarray]:
        """An owner's vectors of one kind, by label."""
        prefix, own = key_for(kind, ""), self.owners.get(owner, {})
        return {key[len(prefix) :]: np.frombuffer(own[key]) for key in own if key.startswith(prefix)}

    def table(self, kind: str, owners: list[str], labels: list[str]) -> np.ndarray:
        """The slots as rows, after a spare row 0."""
        new, keys = bytes(8 * self.sizes[kind]), _keys(kind, labels)
        held = (self.owners.get(owner, {}).get(key, new) for owner, key in zip(owners, keys, strict=True))
        return np.frombuffer(b"".join([new, *held])).reshape(len(owners) + 1, -1)

    def put_rows(self, kind: str, owners: Iterable[str], labels: list[str], rows: np.ndarray) -> None:
        """Keep the rows of slots that have had an answer."""
        vectors = np.ascontiguousarray(rows, float).view(f"V{8 * rows.shape[1]}").ravel().tolist()
        vectors = [SEEN] * len(rows) if kind == "seen" else vectors
        for owner, key, vector, used in zip(
            owners, _keys(kind, labels), vectors, (rows[:, 0] > 0).tolist(), strict=True
        ):
            if used:
                self.owners.setdefault(owner, {})[key] = vector

    def listing(self) -> dict[str, dict[str, bytes]]:
        """Every slot. Later updates do not change it."""
        return {owner: own.copy() for owner, own in self.owners.items()}

    def to_saved(self, listing: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A listing as JSON content and named arrays."""
        names: dict[str, Any] = {}
        arrays: dict[str, np.ndarray] = {}
        for kind, size in self.sizes.items():
            prefix = key_for(kind, "")
            owners = [owner for owner, own in listing.items() for key in own if key.startswith(prefix)]
            labels = [key[len(prefix) :] for own in listing.values() for key in own if key.startswith(prefix)]
            vectors = b"".join(own[key] for own in listing.values() for key in own if key.startswith(prefix))
            for part, texts in (("owners", owners), ("labels", labels)):
                codes: dict[str, int] = {}
                arrays[f"{kind} {part}"] = np.array(
                    [codes.setdefault(t, len(codes)) for t in texts], np.int64
                )
                names[f"{kind} {part}"] = list(codes)
            arrays[f"{kind} slots"] = np.frombuffer(vectors).reshape(-1, size)
        return names, arrays

    def put_saved(self, names: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        for kind, size in self.sizes.items():
            keys = (f"{kind} owners", f"{kind} labels")
            owners, labels = (np.array(names[key], object)[arrays[key]].tolist() for key in keys)
            self.put_rows(kind, owners, labels, arrays[f"{kind} slots"].reshape(len(owners), size))

    def to_text(self, owner: str) -> dict[str, dict[str, str]]:
        """One owner's vectors in base 64, which keeps every bit through any JSON parser or database."""
        return {
            kind: {label: base64.b64encode(v.astype(STORED).data).decode() for label, v in own.items()}
            for kind in self.sizes
            if (own := self.of(kind, owner))
        }

    def put_text(self, owner: str, texts: Mapping[str, Mapping[str, str]]) -> None:
        """Replace all that an owner has."""
        found = {
            key_for(kind, label): np.frombuffer(base64.b64decode(text), STORED)
            .reshape(size)
            .astype(float)
            .tobytes()
            for kind, size in self.sizes.items()
            for label, text in texts.get(kind, {}).items()
        }
        if found:
            self.owners[owner] = found
        else:
            self.forget(owner)


def _keys(kind: str, labels: list[str]) -> Iterable[str]:
    return map({label: key_for(kind, label) for label in set(labels)}.__getitem__, labels)
