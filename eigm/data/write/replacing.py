"""Writing a file so that a failure leaves what was there."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MOST_LINKS = 40


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    try:
        descriptor = descriptor_of(path)
        if descriptor is not None or (Path(path).exists() and not Path(path).is_file()):
            sys.stdout.flush()
            # A pipe or a device cannot be replaced, and a file that the shell opened is the shell's.
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                yield stream
        else:
            with _draft_of(Path(path).resolve()) as stream:
                yield stream
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """The open file that a path such as `/dev/stdout` stands for."""
    link = Path(path)
    for _ in range(MOST_LINKS):
        if link.name.isdecimal() and re.fullmatch(
            rf"/dev/fd|/proc/{os.getpid()}(?:/task/\d+)?/fd", str(link.parent.resolve())
        ):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None
