"""What the figures share: colours, labelled axes, and labels that stay text."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness, less its yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
GREY = "#6b6b6b"
DASHES = ("-", "--", "-.", ":")
LONGEST_LABEL = 32
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def label(name: object) -> str:
    """A name from the data, short enough for a figure and free of characters that SVG cannot hold."""
    text = "".join(each if each.isprintable() else " " for each in str(name)) or "(blank)"
    half = LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def axis(ax: Axes | None, x: str, y: str, *, counts: bool = False) -> Axes:
    """The given axis or a new one, labelled. `counts` says that `x` takes whole numbers."""
    if ax is None:
        from matplotlib import pyplot  # only here, so that writing a report starts no window system

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    if counts:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return ax


def legend(ax: Axes, entries: Mapping[Any, Any]) -> None:
    """A legend from names to what was drawn."""
    # Names are set afterwards because matplotlib drops those that start with an underscore.
    drawn = ax.legend(
        entries.values(), ["-"] * len(entries), fontsize="small", framealpha=0.8, edgecolor="none"
    )
    for text, name in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=label(name), **PLAIN)


def lines(ax: Axes, series: Mapping[Any, pd.Series], **style: Any) -> dict[Any, Any]:
    """Draw each series against its index. Dashes differ as well as colours, so no two look alike."""
    return {
        name: ax.plot(values.index, values.to_numpy(), color=colour, linestyle=dash, **style)[0]
        for (name, values), colour, dash in zip(series.items(), cycle(COLOURS), cycle(DASHES))
    }


def name_rows(ax: Axes, names: Any) -> None:
    """Name the rows of a horizontal chart, from the top down."""
    ax.set_yticks(range(len(names)), [label(name) for name in names], **PLAIN)
    ax.set_ylim(len(names) - 0.4, -0.6)
