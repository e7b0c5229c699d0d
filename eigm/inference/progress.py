"""A line on the terminal that shows how a long job is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS = 3.0

_shown: ContextVar[Any] = ContextVar("shown", default=None)


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Show what is reported inside, if standard error is a terminal and the job takes a while."""
    began, status = time.monotonic(), None

    def show(text: str) -> None:
        nonlocal status
        elapsed = time.monotonic() - began
        if elapsed < QUIET_SECONDS or not (sys.stderr and sys.stderr.isatty()):
            return
        from rich.console import Console

        line = f"{title}: {text}, {elapsed:.0f} s"
        status = status or stack.enter_context(Console(stderr=True).status(line))
        status.update(line)

    with ExitStack() as stack:
        stack.callback(_shown.reset, _shown.set(show))
        yield


def report(text: str) -> None:
    if (show := _shown.get()) is not None:
        show(text)
