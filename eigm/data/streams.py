"""The bytes of a file, a pipe or a gzip archive, within the limits."""

import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from eigm.data import limits
from eigm.errors import DataError

STANDARD_INPUT = "-"
GZIP_SIGNATURE = b"\x1f\x8b"
CHUNK_BYTES = 1 << 20


def read_bytes(source: Any) -> bytes:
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
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
            if packed or stored > limits.MOST_ANSWERS:
                start = stream.read(limits.SMALL_BYTES + 1) if packed else None
                if start is not None and len(start) <= limits.SMALL_BYTES:
                    return start
                del start
                _measure(stream, stored)
            return stream.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"the gzip archive is damaged or cut short ({error})") from error
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror or error}") from error


def count_byte(raw: bytes, byte: bytes) -> int:
    codes = np.frombuffer(raw, np.uint8)
    starts = range(0, len(raw), CHUNK_BYTES)
    return sum(int(np.count_nonzero(codes[start : start + CHUNK_BYTES] == byte[0])) for start in starts)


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
        lines += count_byte(chunk, b"\n")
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
