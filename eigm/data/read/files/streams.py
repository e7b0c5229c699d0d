"""The bytes of a file, a pipe or a gzip archive, within the limits."""

import gzip
import io
import mmap
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, TypeAlias

import numpy as np

from eigm.data import limits
from eigm.errors import DataError

STANDARD_INPUT = "-"
GZIP_SIGNATURE = b"\x1f\x8b"
CHUNK_BYTES = 1 << 20
MAPPED_BYTES = 16 << 20  # a larger file is mapped, not copied

Bytes: TypeAlias = bytes | mmap.mmap


def read_bytes(source: Any) -> Bytes:
    """All of a path, of `-` or of an open file, decompressed."""
    try:
        with ExitStack() as stack:
            stream: Any = _seekable(source, stack)
            stored = stream.seek(0, os.SEEK_END)
            limits.check_size(stored, stored)
            stream.seek(0)
            packed = stream.read(2) == GZIP_SIGNATURE
            stream.seek(0)
            if packed:
                return _unpacked(stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")), stored)
            if _may_have_too_many_lines(stream, stored):
                _measure(stream, stored)
            if stored > MAPPED_BYTES and isinstance(stream, io.FileIO):
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            return stream.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"the gzip archive is damaged or cut short ({error})") from error
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror or error}") from error


def release(raw: Bytes, start: int, stop: int) -> None:
    """Let go of the memory behind a part of a mapped file. It can still be read."""
    if isinstance(raw, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        start -= start % mmap.PAGESIZE
        raw.madvise(mmap.MADV_DONTNEED, start, stop - start)


def count_lines(raw: Bytes, start: int = 0, stop: int | None = None) -> int:
    """The line ends from `start` to `stop`, of whichever kind."""
    codes, total = np.frombuffer(raw, np.uint8)[:stop], 0
    has_returns = raw.find(b"\r", start, len(codes)) >= 0
    for first in range(start, len(codes), CHUNK_BYTES):
        chunk = codes[first : first + CHUNK_BYTES + 1]
        feeds = chunk == ord("\n")
        total += int(np.count_nonzero(feeds[:CHUNK_BYTES]))
        if has_returns:
            returns = chunk[:CHUNK_BYTES] == ord("\r")
            returns[: len(feeds) - 1] &= ~feeds[1:]
            total += int(np.count_nonzero(returns))
    return total


def _may_have_too_many_lines(stream: IO[bytes], stored: int) -> bool:
    """Whether its first lines are short enough for that. Parsing counts them too, but in more memory."""
    head = stream.read(CHUNK_BYTES)
    stream.seek(0)
    return 2 * count_lines(head) * stored > limits.MOST_ANSWERS * len(head)


def _unpacked(stream: Any, stored: int) -> bytes:
    raw = stream.read(limits.SMALL_BYTES + 1)
    if len(raw) <= limits.SMALL_BYTES:
        return raw
    del raw
    _measure(stream, stored)
    return stream.read()


def _chunks(stream: IO[Any], stored: int = limits.MOST_BYTES) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(CHUNK_BYTES):
        size += len(chunk)
        limits.check_size(size, stored)
        yield chunk.encode() if isinstance(chunk, str) else chunk


def _measure(stream: IO[bytes], stored: int) -> None:
    """Check a large file against the limits while holding one chunk of it."""
    stream.seek(0)
    lines = 0
    for chunk in _chunks(stream, stored):
        lines += count_lines(chunk)
        limits.check_answers(lines - 1)
    stream.seek(0)


def _seekable(source: Any, stack: ExitStack) -> IO[bytes]:
    if isinstance(source, str | os.PathLike):
        if os.fspath(source) == STANDARD_INPUT:
            source = sys.stdin.buffer
        else:
            source = stack.enter_context(io.FileIO(os.path.expanduser(source)))
            if source.seekable():
                return source
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(limits.SMALL_BYTES))  # noqa: SIM115
    for chunk in _chunks(source):
        copy.write(chunk)
    return copy
