"""The report: one HTML page that needs nothing outside itself."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from eigm.data.write.replacing import replacing
from eigm.evaluation import diagnostics
from eigm.evaluation.comparison import Comparison
from eigm.report import plot, wording
from eigm.report.findings import NOT_LEARNED, Findings

MOST_ROWS = 500
MOST_CURVES = 4
FIGURE_INCHES = (4.8, 3.4)
SVG_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "eigm"}  # the browser sets the text, in any script

# column -> heading, format. A column with `_low` and `_high` beside it is shown with that interval.
COLUMNS = {
    "auc": ("AUC", ".3f"),
    "log_loss": ("Log loss", ".3f"),
    "rmse": ("RMSE", ".3f"),
    "log_loss_diff": ("Log loss less the best's", "+z.4f"),
    "auc_diff": ("AUC less the best's", "+z.4f"),
    "rmse_diff": ("RMSE less the best's", "+z.4f"),
    "calibration": ("Calibration error", ".3f"),
    "ability_rmse": ("Ability RMSE", ".2f"),
    "ability_bias": ("Ability bias", "+z.2f"),
    "ability_spearman": ("Ability Spearman", ".2f"),
    "converged": ("Converged", ""),
    "seconds": ("Seconds to fit", ".2f"),
    "ability": ("Ability", "z.2f"),
    "growth": ("Growth", "+z.2f"),
    "ability_sd": ("Ability's uncertainty", ".2f"),
    "difficulty": ("Difficulty", "z.2f"),
    "verdict": ("Verdict", ""),
    "early": ("Right early", ".0%"),
    "late": ("Right late", ".0%"),
    "gain": ("Gain", "+z.0%"),
    "learning": ("Gain in proficiency", "+z.0%"),
    "learners": ("Learners", ",.0f"),
    "answers": ("Answers", ",.0f"),
    "correct": ("Right", ".0%"),
}


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what a number sorts by
    interval: str = ""


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Cell]]
    total: int


class Picture(NamedTuple):
    caption: str
    svg: str  # in base 64


def write_report(comparison: Comparison, path: str | os.PathLike[str], *, title: str = "Answers") -> None:
    """Write a comparison, and what its whole log says about the learners, as one self-contained HTML page."""
    page = render(comparison, Findings.of(comparison.log), title)
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def render(comparison: Comparison, findings: Findings, title: str) -> str:
    unused = [
        column for column in COLUMNS if column.endswith("_diff") and column != f"{comparison.rank_by}_diff"
    ]
    models = comparison.table.drop(index=list(comparison.errors), columns=unused)
    tables = {
        "model": models.assign(converged=models["converged"].map({True: "yes", False: "no"})),
        "learner": findings.learners,
        "item": findings.items,
        "skill": findings.skills,
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eigm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title,
        log=diagnostics.describe(findings.log),
        comparison=comparison,
        statements=wording.statements(comparison, findings),
        cautions=[*findings.log.notes, *findings.warnings],
        tables={name: _table(name, table) for name, table in tables.items() if table is not None},
        pictures=_pictures(comparison, findings),
    )


def _table(name: str, table: pd.DataFrame) -> Table:
    columns = [column for column in COLUMNS if column in table]
    rows = [
        [Cell(wording.name(label)), *(_cell(row, column) for column in columns)]
        for label, row in table.head(MOST_ROWS).iterrows()
    ]
    return Table([name.capitalize(), *(COLUMNS[column][0] for column in columns)], rows, len(table))


def _cell(row: pd.Series, column: str) -> Cell:
    value, style = row[column], COLUMNS[column][1]
    if pd.isna(value) or not style:
        return Cell("" if pd.isna(value) else value)
    low, high = row.get(f"{column}_low"), row.get(f"{column}_high")
    interval = "" if pd.isna(low) or low == high else f"{low:{style}} to {high:{style}}"
    return Cell(format(value, style), float(f"{value:.6g}"), interval)


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Picture:
    stream = io.BytesIO()
    with matplotlib.rc_context(SVG_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(FIGURE_INCHES, layout="constrained")
        draw(*arguments, **options, ax=figure.subplots())
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return Picture(caption, base64.b64encode(stream.getvalue()).decode())


def _pictures(comparison: Comparison, findings: Findings) -> dict[str, list[Picture]]:
    pictures = {"models": _model_pictures(comparison)}
    pictures["learners"] = [
        _picture("How the learners' abilities are spread.", plot.abilities, findings.learners)
    ]
    if not isinstance(findings.growth, str):
        pictures["growth"] = [
            _picture("The mean ability after each number of answers.", plot.growth_curve, findings.standing),
            _picture("How much each learner changed.", plot.abilities, findings.learners, "growth"),
        ]
    if findings.items is not None:
        caption = "When each item is met. The steeper the line, the more fixed the order; flat means mixed."
        pictures["items"] = [_picture(caption, plot.presentation_order, findings.log)]
    if findings.skills is not None and findings.tracing is not None:
        skills = findings.skills.sort_values("learners", ascending=False, kind="stable")
        stuck = skills.index[skills["verdict"] == NOT_LEARNED]
        pictures["skills"] = [
            _picture(
                f"{which}: dots are answers, and lines the model's predictions.",
                plot.learning_curves,
                findings.log,
                findings.tracing,
                skills=chosen[:MOST_CURVES],
            )
            for which, chosen in [
                ("The most widely practised skills", skills.index),
                ("No sign of learning", stuck),
            ]
            if len(chosen)
        ]
        caption = "Estimated learning over all learners and skills. The box holds half, and the line 95%."
        pictures["skills"].append(_picture(caption, plot.estimated_learning, findings.tracing, findings.log))
    return pictures


def _model_pictures(comparison: Comparison) -> list[Picture]:
    leading = list(comparison.predictions)[:MOST_CURVES]
    pictures = [
        _picture(
            "How well each model tells right answers from wrong, with 95% intervals.", plot.auc, comparison
        ),
        _picture("A model whose line crosses 0 may be as good as the best.", plot.differences, comparison),
        _picture(
            "The leading models' predictions against what happened.", plot.calibration, comparison, leading
        ),
    ]
    if comparison.by_iteration is not None:
        pictures += [
            _picture("How far abilities are from the reference.", plot.rmse_by_iteration, comparison),
            _picture("Above 0, abilities are overestimated.", plot.bias_by_iteration, comparison),
        ]
    return pictures
