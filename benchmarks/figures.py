"""What the papers' scripts share: their arguments, and where their figures go."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def parser_for(module: str, description: str, data_sets: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("--data", nargs="+", choices=data_sets, default=data_sets)
    parser.add_argument("--figures", type=Path, metavar="FOLDER", help="draw the paper's figures there")
    return parser


def save(folder: Path | None, name: str, drawings: list) -> None:
    """One image with a panel for each drawing, which is a function of `ax`."""
    if folder is None:
        return
    rows = -(-len(drawings) // 3)
    figure = Figure((15, 3.8 * rows), layout="constrained")
    for place, draw in enumerate(drawings):
        draw(ax=figure.add_subplot(rows, 3, place + 1))
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png")


def show(title: str, table) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)
