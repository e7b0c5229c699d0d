"""Rerun the experiments of Khajah, Huang, González-Brenes, Mozer and Brusilovsky (2014) on Geometry and Statics."""

from functools import partial

import pandas as pd

import eigm
from benchmarks.figures import parser_for, save, show
from benchmarks.harness import Unavailable, real
from eigm.evaluation import diagnostics
from eigm.report import plot

FILES = {"geometry": "tutors/geometry.csv", "statics": "tutors/statics.csv.gz"}
MODELS = {
    "point": {
        "bkt ml": (eigm.BKT(), "ml"),
        "rasch ml": (eigm.Rasch(ability="per_skill"), "ml"),
        "kt-irt em": (eigm.KTIRT(ability="per_skill", forget=0), "em"),
    },
    "sampled": {
        "bkt slice": (eigm.BKT(priors="flat"), "slice"),
        "rasch slice": (eigm.Rasch(), "slice"),
        "kt-irt slice": (eigm.KTIRT(forget=0), "slice"),
    },
    "defaults": {"bkt default": eigm.BKT(), "rasch default": eigm.Rasch(), "kt-irt default": eigm.KTIRT()},
}


def run(name: str, models: dict, figures) -> None:
    log = eigm.read(real(FILES[name]))
    print(f"\n=== {name} ===")
    show("The data set", diagnostics.describe(log))
    position = pd.Series(log.sequences()[1])
    of_item, of_skill = (
        (position - position.groupby(labels.codes).transform("mean")).var()
        for labels in (log.item, log.skill)
    )
    print(f"the item explains {1 - of_item / of_skill:.0%} of the variance in position within a skill")

    compared = eigm.compare(log, models, by="tail", rank_by="auc", resample="answers")
    print(f"\n{compared}")
    fits = compared.fits
    tracing = {label: fit for label, fit in fits.items() if fit.model.name != "rasch"}
    learning = pd.DataFrame(
        {label: diagnostics.estimated_learning(fit, log) for label, fit in tracing.items()}
    )
    show("Estimated learning", learning.describe().T[["mean", "25%", "50%", "75%"]])

    drawings = [
        partial(plot.auc, compared),
        partial(plot.presentation_order, log),
        partial(plot.estimated_learning, tracing, log),
    ]
    if {"kt-irt slice", "kt-irt em"} <= fits.keys():
        drawings.append(partial(plot.posterior_against_point, fits["kt-irt slice"], fits["kt-irt em"]))
    save(figures, f"kt-irt-{name}", drawings)


def main() -> None:
    parser = parser_for("kt_irt_paper", __doc__, list(FILES))
    parser.add_argument(
        "--models",
        nargs="+",
        choices=list(MODELS),
        default=list(MODELS),
        help="the paper's three point estimates, its three sampled models, and eigm's defaults",
    )
    parser.add_argument(
        "--sweeps", type=int, help="a short run of the sampler: two chains warm up and draw this often each"
    )
    arguments = parser.parse_args()
    models = {label: model for group in arguments.models for label, model in MODELS[group].items()}
    if arguments.sweeps:
        short = eigm.Slice(chains=2, warmup=arguments.sweeps, draws=arguments.sweeps)
        models |= {
            label: (model, short) for label, (model, _) in MODELS["sampled"].items() if label in models
        }
    for name in arguments.data:
        try:
            run(name, models, arguments.figures)
        except Unavailable as reason:
            print(f"{name}: skipped, {reason}")


if __name__ == "__main__":
    main()
