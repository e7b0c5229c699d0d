"""A log as packed learner-skill sequences."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eigm.data.lanes import Lanes, round_up
from eigm.data.responses import Responses

LANES = 256


class Sequences(NamedTuple):
    """A log's learner-skill sequences, and those of them that are packed."""

    sequence: np.ndarray  # [answers]
    first: np.ndarray  # [sequences]: the first answer
    stand_in: np.ndarray  # [sequences]: the packed sequence with the same likelihood
    packed: np.ndarray  # the packed sequences' first answers
    answers: Any  # the answers that are packed
    lanes: Lanes

    @classmethod
    def of(cls, log: Responses, merge_equal: bool) -> Sequences:
        sequence, place = log.sequences()
        first, lengths = np.flatnonzero(place == 0), np.bincount(sequence)
        skill = log.skill_or_blank.codes[first]
        if not merge_equal:
            lanes = Lanes.of(lengths, sequence, place, LANES, skill)
            return cls(sequence, first, np.arange(len(first)), first, slice(None), lanes)
        # Zobrist's hash: a random 64-bit number for each skill, and for each outcome at each place.
        random = np.random.default_rng(0).integers(1 << 63, size=2 * lengths.max() + skill.max() + 1)
        key = random[2 * lengths.max() + skill]
        np.add.at(key, sequence, random[2 * place + log.correct.astype(np.int32)])
        _, kept, stand_in = np.unique(key, return_index=True, return_inverse=True)
        answers = np.flatnonzero((kept[stand_in] == np.arange(len(first)))[sequence])
        lanes = Lanes.of(lengths[kept], stand_in[sequence[answers]], place[answers], LANES, skill[kept])
        return cls(sequence, first, stand_in, first[kept], answers, lanes)


class PackedSequences(NamedTuple):
    """The outcomes and their layout. A blank or empty cell is neither right nor wrong."""

    right: Any  # [steps, width]: y
    wrong: Any  # [steps, width]: 1 - y
    group: Any  # [steps]
    offset: Any  # [groups]
    steps: Any  # [groups]
    longest: Any  # without content: its length is at least the longest group's
    partial: Any  # None when every outcome is 0 or 1
    totals: Any  # [2, groups, width]: each sequence's sums of `right` and `wrong`

    @classmethod
    def of(cls, lanes: Lanes, y: np.ndarray, partial: bool) -> PackedSequences:
        kind = float if partial else np.float32  # exact for 0 and 1, and half the memory
        right, wrong = (lanes.spread(np.nan_to_num(share.astype(kind), copy=False)) for share in (y, 1 - y))
        steps = lanes.length[:, 0]
        # Coarse, since it varies much between similar logs.
        longest = np.zeros((round_up(steps[0], least=128), 0))
        used, totals = np.flatnonzero(steps), np.zeros((2, len(steps), lanes.width), kind)
        totals[:, used] = [np.add.reduceat(each, lanes.offset[used]) for each in (right, wrong)]
        return cls(
            right, wrong, lanes.group, lanes.offset, steps, longest, np.zeros(0) if partial else None, totals
        )
