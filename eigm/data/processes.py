"""Sums and unions over the processes that hold the parts of one log."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from eigm.errors import DataError

ARRAY, JSON, DONE, BAD_DATA, FAILED = (bytes([kind]) for kind in range(5))


def _to_self(message: bytes) -> list[bytes]:
    return [message]


@dataclass(frozen=True)
class Processes:
    """A group of processes. All must call the same methods in the same order, and all get the same result.

    By default the group is this process alone, and nothing is sent.
    """

    count: int = 1
    index: int = 0
    exchange: Callable[[bytes], list[bytes]] = _to_self  # every process's message, in order

    def gather(self, array: Any) -> list[np.ndarray]:
        """Every process's array of numbers. Their shapes may differ."""
        if self.count == 1:
            return [np.asarray(array)]
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        return [
            np.load(io.BytesIO(each), allow_pickle=False) for each in self._send(ARRAY, stream.getvalue())
        ]

    def gather_json(self, value: Any) -> list[Any]:
        return [json.loads(each) for each in self._send(JSON, json.dumps(value).encode())]

    def concatenate(self, array: np.ndarray) -> np.ndarray:
        return array if self.count == 1 else np.concatenate(self.gather(array))

    def sum(self, array: Any) -> Any:
        """The sum over processes of a number, or of each entry of an array."""
        return array if self.count == 1 else np.sum(self.gather(array), axis=0)

    def max(self, array: Any) -> Any:
        return array if self.count == 1 else np.max(self.gather(array), axis=0)

    def mean(self, values: np.ndarray, empty: float = np.nan) -> float:
        """The mean of all processes' values."""
        total, count = self.sum(np.array([values.sum(), len(values)], float))
        return float(total / count) if count else empty

    def union(self, names: pd.Index) -> pd.Index:
        """All processes' labels, in order of first appearance."""
        if self.count == 1:
            return names
        return pd.Index([name for each in self.gather_json(names.tolist()) for name in each], "str").unique()

    def require_same(self, value: Any, what: str) -> None:
        """Refuse a JSON value that differs between processes."""
        first, *others = self.gather_json(value)
        for index, other in enumerate(others, 1):
            if other != first:
                raise DataError(
                    f"{what} must be the same in all processes: 0 has {first}, and {index} has {other}"
                )

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise any process's error in all of them, where the others would wait for it for ever."""
        try:
            yield
        except Exception as error:
            if not getattr(error, "known_to_all", False):
                kind = BAD_DATA if isinstance(error, DataError) else FAILED
                self.exchange(kind + str(error if kind == BAD_DATA else repr(error)).encode(errors="replace"))
                _known_to_all(error)
            raise
        self._send(DONE, b"")

    def _send(self, kind: bytes, content: bytes) -> list[bytes]:
        messages = self.exchange(kind + content)
        for index, message in enumerate(messages):
            if message[:1] in (BAD_DATA, FAILED):
                error = DataError if message[:1] == BAD_DATA else RuntimeError
                raise _known_to_all(error(f"in process {index}: {message[1:].decode()}"))
        if any(message[:1] != kind for message in messages):
            cause = "the processes are out of step: their calls differ, or so does the kind of a column"
            raise _known_to_all(DataError(cause))
        return [message[1:] for message in messages]


def _known_to_all(error: Exception) -> Exception:
    vars(error)["known_to_all"] = True
    return error


ALONE = Processes()
