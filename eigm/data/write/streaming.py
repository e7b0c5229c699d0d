"""Results that come learner by learner, given back in the order of the log's rows, a part at a time."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np
import pandas as pd

from eigm.data.responses import Responses, stable_order

PART_ROWS = 1 << 18


def rows_with_results(
    log: Responses, answer_of_row: np.ndarray, blocks: Iterable[Mapping[str, np.ndarray]]
) -> Iterator[pd.DataFrame]:
    """`log.beside` in parts, each as soon as it is whole. `blocks` hold runs of answers' results, in order.

    Where learners' rows interleave, every block has something for every part. So each part's rows wait in a
    file, sorted by answer, where a block's share of them is one stretch to read and one to write.
    """
    parts = [slice(first, min(first + PART_ROWS, len(log))) for first in range(0, len(log), PART_ROWS)]
    with _scratch(len(log)) as answers, _scratch(len(log)) as results:
        for part in parts:
            answers.write(np.sort(answer_of_row[part]).astype(np.int32).data)
        waiting = {part.start: part.start for part in parts}  # each part's first place that is still empty
        lowest = {part.start: int(answer_of_row[part].min()) for part in parts}
        done = 0
        for block in blocks:
            values, begun = np.column_stack(list(block.values())).astype(float, copy=False), done
            done += len(values)
            for part in parts:
                if lowest[part.start] < done and (place := waiting[part.start]) < part.stop:
                    wanted = _up_to(answers, place, part.stop, done)
                    results.seek(place * values[0].nbytes)
                    results.write(values[wanted - begun].tobytes())
                    waiting[part.start] += len(wanted)
            while parts and waiting[parts[0].start] == parts[0].stop:
                part = parts.pop(0)
                found = np.empty((part.stop - part.start, len(block)))
                results.seek(part.start * found[0].nbytes)
                by_answer = np.frombuffer(results.read(found.nbytes)).reshape(found.shape)
                found[stable_order(answer_of_row[part])] = by_answer
                yield log.beside(pd.DataFrame(found, columns=list(block)), part)


def _scratch(rows: int) -> IO[bytes]:
    return tempfile.TemporaryFile() if rows > PART_ROWS else io.BytesIO()


def _up_to(answers: IO[bytes], place: int, stop: int, bound: int) -> np.ndarray:
    """The sorted answers from `place` on that lie below `bound`. Few are, so reads start short."""
    size = 1024
    while True:
        answers.seek(4 * place)
        found = np.frombuffer(answers.read(4 * min(size, stop - place)), np.int32)
        if len(found) < size or found[-1] >= bound:
            return found[: np.searchsorted(found, bound)]
        size *= 8
