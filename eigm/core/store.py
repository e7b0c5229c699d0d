"""Where a tracker keeps its slots, and their saved forms."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

SHARED = ""  # the owner of slots that all learners share; no learner has this name
STORED = np.dtype("<f8")


class Store:
    """Slots' vectors by kind, owner and label. A vector is replaced, never changed, so it can be shared."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.slots: dict[str, dict[str, dict[str, np.ndarray]]] = {kind: {} for kind in sizes}
        self.new = {kind: np.zeros(size) for kind, size in sizes.items()}

    def of(self, kind: str, owner: str) -> Mapping[str, np.ndarray]:
        return self.slots[kind].get(owner) or {}

    def get(self, kind: str, owner: str, label: str) -> np.ndarray:
        return self.of(kind, owner).get(label, self.new[kind])

    def put(self, kind: str, owner: str, label: str, vector: np.ndarray) -> None:
        self.slots[kind].setdefault(owner, {})[label] = vector

    def table(self, kind: str, owners: list[str], labels: list[str]) -> np.ndarray:
        """The slots as rows, after a spare row 0."""
        table = np.zeros((len(owners) + 1, len(self.new[kind])))
        if self.slots[kind]:
            table[1:] = [self.get(kind, *key) for key in zip(owners, labels, strict=True)]
        return table

    def put_rows(self, kind: str, owners: Iterable[str], labels: Iterable[str], rows: np.ndarray) -> None:
        """Keep the rows of slots that have had an answer."""
        for owner, label, vector, used in zip(owners, labels, rows, (rows[:, 0] > 0).tolist(), strict=True):
            if used:
                self.put(kind, owner, label, vector)

    def listing(self) -> dict[str, tuple[list[str], list[str], list[np.ndarray]]]:
        """By kind, every slot's owner, label and vector. Later updates do not change it."""
        return {
            kind: (
                [owner for owner, own in owners.items() for _ in own],
                [label for own in owners.values() for label in own],
                [vector for own in owners.values() for vector in own.values()],
            )
            for kind, owners in self.slots.items()
        }

    def to_saved(self, listing: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A listing as JSON content and named arrays."""
        names: dict[str, Any] = {}
        arrays: dict[str, np.ndarray] = {}
        for kind, (owners, labels, vectors) in listing.items():
            for part, texts in (("owners", owners), ("labels", labels)):
                codes: dict[str, int] = {}
                arrays[f"{kind} {part}"] = np.array(
                    [codes.setdefault(t, len(codes)) for t in texts], np.int64
                )
                names[f"{kind} {part}"] = list(codes)
            arrays[f"{kind} slots"] = np.array(vectors, STORED).reshape(-1, len(self.new[kind]))
        return names, arrays

    def put_saved(self, names: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        for kind, new in self.new.items():
            keys = (f"{kind} owners", f"{kind} labels")
            owners, labels = (np.array(names[key], object)[arrays[key]] for key in keys)
            self.put_rows(kind, owners, labels, arrays[f"{kind} slots"].reshape(len(owners), len(new)))

    def to_text(self, owner: str) -> dict[str, dict[str, str]]:
        """One owner's vectors in base 64, which keeps every bit through any JSON parser or database."""
        return {
            kind: {label: base64.b64encode(v.astype(STORED).data).decode() for label, v in own.items()}
            for kind in self.slots
            if (own := self.of(kind, owner))
        }

    def put_text(self, owner: str, texts: Mapping[str, Mapping[str, str]]) -> None:
        """Replace all that an owner has."""
        found = {
            kind: {
                label: np.frombuffer(base64.b64decode(text), STORED).reshape(new.shape)
                for label, text in texts.get(kind, {}).items()
            }
            for kind, new in self.new.items()
        }
        for kind, own in found.items():
            if own:
                self.slots[kind][owner] = own
            else:
                self.slots[kind].pop(owner, None)
