"""What the commands that read a log share."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from eigm.cli.arguments import expanded
from eigm.cli.compiling import compiling_for_one_run
from eigm.cli.outputs import check_not_an_input
from eigm.data.roles import ROLES
from eigm.errors import Caution

NONE = {"learner": "if one learner gave all answers"}


def _flag(kind: Any, *names: str, **option: Any) -> Any:
    return Annotated[kind, typer.Option(*names, rich_help_panel="Reading the log", **option)]


# Each is the keyword of `eigm.read` with the same name: its annotation and default.
READ_FLAGS: dict[str, tuple[Any, Any]] = {
    **{
        role: (
            _flag(
                str | None, metavar="COLUMN", help=f"The {role} column, or '' {NONE.get(role, 'for none')}."
            ),
            None,
        )
        for role in ROLES
    },
    "scale": (_flag(Literal["logit", "elo"] | None, help="The unit of the difficulties."), None),
    "difficulties": (_flag(Path | None, help="An item bank: a table with item and difficulty."), None),
    "attempts": (
        _flag(
            Literal["first", "all"] | None,
            help="Whether later attempts, and identical rows at one moment, count.",
        ),
        None,
    ),
    "wide": (_flag(list[str] | None, metavar="COLUMNS", help="A matrix's item columns, such as 'Q*'."), None),
    "right": (_flag(str | None, metavar="WORD", help="Which of two outcome words counts as 1."), None),
    "points": (_flag(list[str] | None, metavar="N|ITEM=N|COLUMN", help="The maximum marks."), None),
    "missing": (_flag(list[str] | None, metavar="CODES", help="Codes for no answer, such as 9,-1."), None),
    "key": (_flag(list[str] | None, metavar="A,B|ITEM=A|COLUMN", help="The right choices."), None),
    "count": (
        _flag(str | None, metavar="COLUMN", help="How many learners or answers a row stands for."),
        None,
    ),
    "players": (_flag(list[str] | None, metavar="A,B", help="The columns of a game's two players."), None),
    "ratings": (_flag(list[str] | None, metavar="A,B", help="The columns of their ratings."), None),
    "dayfirst": (_flag(bool | None, "--dayfirst/--monthfirst", help="How to read 01/02/2026."), None),
    "decimal": (_flag(str | None, metavar="MARK", help="The decimal mark: . or ,"), None),
    "sheet": (_flag(str | None, metavar="NAME", help="The sheet of a workbook."), None),
}


def say(message: str) -> None:
    print(message, file=sys.stderr)


def _entries(given: list[str]) -> list[str]:
    """A flag's values: one for each time it is given, or if given once its parts between commas."""
    return [part.strip() for part in given[0].split(",")] if len(given) == 1 else given


def _by_item(name: str, given: list[str]) -> Any:
    """`--points` or `--key` as a mapping, a list, a number or a column's name."""
    if given[0].lstrip().startswith(("{", "[")):
        with suppress(json.JSONDecodeError):
            return json.loads(given[0])

    def value(text: str) -> Any:
        with suppress(ValueError):
            return float(text.replace(",", ".")) if name == "points" else text
        return text

    entries = _entries(given)
    if not all("=" in entry for entry in entries) and (name == "points" or "=" in given[0]):
        entries = given  # the comma is part of an item's name, or a decimal comma
    if name == "points" and "=" not in given[0] and (len(given) > 1 or given[0].count(",") > 1):
        raise ValueError("--points takes one number, a column, or each item's maximum as in Q1=1,Q3=2")
    if all("=" in entry for entry in entries):
        return {item: value(text) for item, _, text in (entry.rpartition("=") for entry in entries)}
    return value(entries[0]) if len(entries) == 1 else entries


def _keywords(flags: dict[str, Any]) -> dict[str, Any]:
    lists = {name: _entries(flags[name]) for name in ("missing", "players", "ratings") if flags[name]}
    return flags | lists | {name: _by_item(name, flags[name]) for name in ("points", "key") if flags[name]}


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `eigm.read`, and pass it `read`, a function from files to a log."""

    @wraps(command)
    def with_flags(**given: Any) -> None:
        flags = _keywords({name: given.pop(name) for name in READ_FLAGS})
        given |= {name: expanded(given[name]) for name in ("files", "history") if given.get(name)}
        for name in ("output", "report"):
            if flags["difficulties"] and given.get(name):
                check_not_an_input(given[name], [flags["difficulties"]])

        def read_files(files: list[Path], **known: Any) -> Any:
            from eigm.data.read.options import Options
            from eigm.data.read.pipeline import read_with

            log = read_with(files[0] if len(files) == 1 else files, replace(Options.of(**flags), **known))
            notes = tuple(note for note in log.notes if not isinstance(note, Caution))  # those were warnings
            say(f"read {replace(log, notes=notes)!r}")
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
