"""The `eigm` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import io
import runpy
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from eigm.cli.arguments import Seed, TableOut
from eigm.cli.compare import compare
from eigm.cli.fit import fit
from eigm.cli.options import say
from eigm.cli.trace import trace, write

app = typer.Typer(
    help="Estimate how learners' abilities change from their answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
simulate_app = typer.Typer(
    help="Write a simulated log, with the truth it was drawn from.", no_args_is_help=True
)
app.add_typer(simulate_app, name="simulate")


@app.callback()
def with_own_models(
    models_from: Annotated[
        list[Path] | None,
        typer.Option(help="A Python file that registers models of your own.", exists=True, dir_okay=False),
    ] = None,
) -> None:
    for path in models_from or ():
        runpy.run_path(str(path))


app.command()(fit)
app.command()(trace)
app.command()(compare)


@app.command()
def summary(
    model: Annotated[Path, typer.Argument(help="A fit saved by `eigm fit`.", show_default=False)],
) -> None:
    """Show a saved fit's estimates."""
    from eigm.models.load import load_fit

    print(load_fit(model).summary())


@simulate_app.command()
def growth(
    output: TableOut = None,
    learners: int = 200,
    iterations: int = 50,
    shape: Literal["paper", "flat", "jumps", "decline"] = "paper",
    items: Literal["adaptive", "fixed", "shuffled"] = "adaptive",
    dropout: Annotated[float, typer.Option(help="The chance of quitting after a wrong answer.")] = 0.0,
    parts: Annotated[int, typer.Option(help="Above 1, answers earn partial credit.")] = 1,
    seed: Seed = 0,
) -> None:
    """Learners whose abilities change; the true ability is in `reference`."""
    from eigm.data import simulate

    write(
        simulate.growth(
            learners, iterations, shape=shape, items=items, dropout=dropout, parts=parts, seed=seed
        ),
        output,
    )


@simulate_app.command()
def mastery(
    output: TableOut = None,
    learners: int = 200,
    skills: int = 8,
    answers: Annotated[int, typer.Option(help="For each learner and skill, on average.")] = 12,
    items: Annotated[int, typer.Option(help="For each skill.")] = 15,
    ability_sd: float = 0.8,
    difficulty_sd: float = 0.8,
    forget: float = 0.0,
    seed: Seed = 0,
) -> None:
    """Learners who master skills; the truth is in `reference`, `true_mastery` and `true_difficulty`."""
    from eigm.data import simulate

    spreads = {"ability_sd": ability_sd, "difficulty_sd": difficulty_sd}
    write(
        simulate.mastery(learners, skills, answers, items=items, forget=forget, seed=seed, **spreads), output
    )


def main() -> None:
    # Importing and tracing make a million objects that all stay, and searching them for garbage is a fifth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (
        sys.stdout,
        sys.stderr,
    ):  # Windows would redirect them in a code page that lacks most letters
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            app(windows_expand_args=False)  # it would take --wide "Q*" for a pattern of files
        except (ValueError, OSError, MemoryError) as error:
            cause = (
                f"{error.filename}: {error.strerror}"
                if isinstance(error, OSError) and error.filename
                else error
            )
            say(f"error: {' '.join(str(cause).splitlines())}")
            sys.exit(2)
