"""Sequences of unequal length, packed side by side so that one step advances many of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eigm.data.responses import stable_order

WIDEST = 64


def round_up(size: int, least: int = 16) -> int:
    """The next of 16, 24, 32, 48, 64, ..., so that logs of similar size share compiled code."""
    size = max(int(size), least)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= size else power


def pad(array: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    """`array` with its first axis filled up to `size`."""
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    if fill:
        padded[len(array) :] = fill
    return padded


@dataclass(frozen=True, eq=False)
class Lanes:
    """A grid of `[steps, width]` cells that holds every answer once.

    Sequences are sorted by length and taken `width` at a time. Each such group runs side by side for as many
    steps as its longest needs, and the next group follows. Neighbours are about equally long, and `width` is
    small when one sequence dwarfs the rest, so the cells in use are at most three times the answers.
    """

    steps: int
    cell: np.ndarray  # [answers]: the flat position in the grid
    position: np.ndarray  # [sequences]: the flat position in [groups, width]
    length: np.ndarray  # [groups, width], 0 where there is no sequence
    offset: np.ndarray  # [groups]: each group's first step

    @classmethod
    def of(
        cls,
        lengths: np.ndarray,
        sequence: np.ndarray | None = None,
        place: np.ndarray | None = None,
        widest: int = WIDEST,
        kind: np.ndarray | None = None,
    ) -> Lanes:
        """Pack sequences that lie end to end, or those given by each answer's `sequence` and `place` in it.

        Sequences of the same length and `kind` sit together.
        """
        longest = int(lengths.max())
        # Few widths share the most code. But a narrow step costs the same at any width, so there each doubling counts.
        power = int(2 * lengths.sum() // longest).bit_length() - 1
        width = min(widest, 2**power if power < 4 else 4 ** (power // 2))
        by_kind = np.arange(len(lengths)) if kind is None else stable_order(kind)
        order = by_kind[stable_order(longest - lengths[by_kind])]
        position = np.empty(len(lengths), np.int64)
        position[order] = np.arange(len(lengths))
        groups = round_up(-(-len(lengths) // width), least=4)
        length = pad(lengths[order].astype(np.int32), groups * width).reshape(groups, width)
        offset = np.cumsum(length[:, 0], dtype=np.int32) - length[:, 0]
        first_cell = offset[position // width].astype(np.int64) * width + position % width
        if sequence is None or place is None:
            begins = np.cumsum(lengths) - lengths
            cell = np.repeat(first_cell - begins * width, lengths) + np.arange(
                0, lengths.sum() * width, width
            )
        else:
            cell = first_cell[sequence] + place.astype(np.int64) * width
        return cls(round_up(length[:, 0].sum()), cell, position, length, offset)

    @property
    def width(self) -> int:
        return self.length.shape[1]

    @property
    def group(self) -> np.ndarray:
        """The group that each step belongs to."""
        groups = np.arange(len(self.length), dtype=np.int32)
        return pad(np.repeat(groups, self.length[:, 0]), self.steps, len(groups) - 1)

    @property
    def first(self) -> np.ndarray:
        """Whether each step begins a group."""
        first = np.zeros(self.steps, bool)
        first[self.offset[self.length[:, 0] > 0]] = True
        return first

    def spread(self, by_answer: np.ndarray) -> np.ndarray:
        """`[answers, ...]` to `[steps, width, ...]`, with zeros in the empty cells."""
        grid = np.zeros((self.steps * self.width, *by_answer.shape[1:]), by_answer.dtype)
        grid[self.cell] = by_answer
        return grid.reshape(self.steps, self.width, *by_answer.shape[1:])

    def collect(self, grid: np.ndarray) -> np.ndarray:
        """`[steps, width, ...]` back to `[answers, ...]`."""
        return np.asarray(grid).reshape(-1, *grid.shape[2:])[self.cell]

    def spread_sequences(self, by_sequence: np.ndarray) -> np.ndarray:
        """`[sequences]` to `[groups, width]`, with zeros where there is none."""
        grid = np.zeros(self.length.size, by_sequence.dtype)
        grid[self.position] = by_sequence
        return grid.reshape(self.length.shape)
