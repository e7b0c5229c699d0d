"""A line on the terminal that shows how a long job is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS, SECONDS_PER_LINE = 3.0, 0.05

_shown: ContextVar[Any] = ContextVar("shown", default=None)


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Show what is reported inside, if standard error is a terminal and the job takes a while."""
    began, due, spinner = time.monotonic(), QUIET_SECONDS, None

    def show(text: str) -> None:
        nonlocal due, spinner
        elapsed = time.monotonic() - began
        if elapsed < due or not (sys.stderr and sys.stderr.isatty()):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        line, due = f"{title}: {text}, {elapsed:.0f} s", elapsed + SECONDS_PER_LINE
        if spinner is None:
            spinner, console = Spinner("dots", line), Console(stderr=True)
            # Redirecting would send what any thread prints to standard error, for good if two jobs overlap.
            stack.enter_context(
                Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
            )
        spinner.update(text=line)

    with ExitStack() as stack:
        stack.callback(_shown.reset, _shown.set(show))
        yield


def report(text: str) -> None:
    if (show := _shown.get()) is not None:
        show(text)
