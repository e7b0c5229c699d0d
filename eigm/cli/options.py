"""What the commands that read a log share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from eigm.cli.arguments import check_output
from eigm.cli.compiling import compiling_for_one_run
from eigm.data.roles import REQUIRED, ROLES

NONE = ", or '' for none"


def _flag(kind: Any, *names: str, **option: Any) -> Any:
    return Annotated[kind, typer.Option(*names, rich_help_panel="Reading the log", **option)]


# Each is the keyword of `eigm.read` with the same name: its annotation and default.
READ_FLAGS: dict[str, tuple[Any, Any]] = {
    **{
        role: (
            _flag(str | None, metavar="COLUMN", help=f"The {role} column{'' if role in REQUIRED else NONE}."),
            None,
        )
        for role in ROLES
    },
    "scale": (_flag(Literal["logit", "elo"], help="The unit of the difficulties."), "logit"),
    "difficulties": (_flag(Path | None, help="An item bank: a table with item and difficulty."), None),
    "attempts": (
        _flag(Literal["first", "all"], help="Which attempts count in a platform's export."),
        "first",
    ),
    "wide": (_flag(list[str] | None, metavar="COLUMNS", help="A matrix's item columns, such as 'Q*'."), None),
    "right": (_flag(str | None, metavar="WORD", help="Which of two outcome words counts as 1."), None),
    "dayfirst": (_flag(bool | None, "--dayfirst/--monthfirst", help="How to read 01/02/2026."), None),
    "decimal": (_flag(str | None, metavar="MARK", help="The decimal mark: . or ,"), None),
    "sheet": (_flag(str | None, metavar="NAME", help="The sheet of a workbook."), None),
}


def say(message: str) -> None:
    print(message, file=sys.stderr)


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `eigm.read`, and pass it `read`, a function from files to a log."""

    @wraps(command)
    def with_flags(**given: Any) -> None:
        flags = {name: given.pop(name) for name in READ_FLAGS}
        if flags["difficulties"]:
            for name in ("output", "report"):
                check_output(given.get(name), [flags["difficulties"]])

        def read_files(files: list[Path]) -> Any:
            from eigm.data.read.pipeline import read

            log = read(files[0] if len(files) == 1 else files, **flags)
            say(f"read {log!r}")
            return log

        with compiling_for_one_run():
            command(**given, read=read_files)

    own = [each for name, each in inspect.signature(command).parameters.items() if name != "read"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in READ_FLAGS.items()
    ]
    with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
    return with_flags
