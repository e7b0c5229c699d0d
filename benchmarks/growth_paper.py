"""Rerun the experiments of Sigfrid, Fackle-Fornius and Miller (2024), on chess games and on simulated learners."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import eigm
from benchmarks.figures import parser_for, save, show
from benchmarks.harness import Unavailable, real
from eigm.evaluation import diagnostics
from eigm.evaluation.metrics import ability_errors
from eigm.report import plot

SIZES = (10, 25, 50, 100, 200, 400, 600)


def splits_of(name: str) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The paper's 644 and 275 learners if simulated; the chess files are small, so each fold is held out in turn."""
    if name == "simulated":
        frame = eigm.simulate.growth(919, 50).drop(columns="item")
        return [tuple(part.to_frame() for part in eigm.read(frame).split(test=275 / 919))]
    frame = real(f"chess/{name}.csv")
    return [(frame[frame["fold"] != fold], frame[frame["fold"] == fold]) for fold in range(5)]


def thinned(frame: pd.DataFrame, scenario: int) -> pd.DataFrame:
    """Scenario 1 has every month, and scenario 2 every other."""
    kept = frame[(frame["order"] - 1) % scenario == 0]
    return kept.assign(order=(kept["order"] - 1) // scenario + 1)


def methods(train: pd.DataFrame, sweep: pd.DataFrame) -> dict:
    """The paper's methods, each with the step that did best on the training learners."""
    growth = eigm.EloGrowth(k=sweep["elo-growth"].idxmin())
    start = growth.fit(train, "ml").params["population"]["start"].item()
    return {
        "elo-growth": growth,
        "elo": eigm.Elo(k=sweep["elo"].idxmin(), start=start),
        "glmm fixed": eigm.GLMM(scoring="fixed"),
        "glmm ml": eigm.GLMM(),
    }


def glmm_refit(train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """After each answer, the ability from the whole model fitted again with that learner's answers so far."""
    ability = pd.Series(np.nan, test.index)
    for _, answers in test.groupby("learner"):
        for count, row in enumerate(answers.index, 1):
            so_far = answers.head(count)
            ability[row] = eigm.GLMM().fit(pd.concat([train, so_far]), "ml").trace(so_far)["ability"].iloc[-1]
    return ability


def errors(scored: pd.DataFrame, names) -> pd.DataFrame:
    tables = {name: ability_errors(scored["reference"], scored[name], scored["order"]) for name in names}
    return pd.concat(tables, names=["model", "iteration"])


def averaged(by_iteration: pd.DataFrame) -> pd.DataFrame:
    return by_iteration.drop(columns="n").groupby("model", sort=False).mean()


def run(name: str, scenario: int, refits: int, figures) -> None:
    sweeps, scored, by_size = [], [], []
    splits = [[thinned(part, scenario) for part in split] for split in splits_of(name)]
    for train, test in splits:
        sweeps.append(diagnostics.sweep_k(train))
        models = methods(train, sweeps[-1])
        fits = {label: model.fit(train, "ml") for label, model in models.items()}
        test = test.assign(**{label: fit.trace(test)["ability"] for label, fit in fits.items()})
        sample = test[test["learner"].isin(test["learner"].unique()[: -(-refits // len(splits))])]
        scored.append(test.assign(**{"glmm refit": glmm_refit(train, sample[train.columns])}))
        rivals = {label: (models[label], "ml") for label in ("elo-growth", "glmm ml")} | {
            "glmm map": eigm.GLMM()
        }
        sizes = [size for size in SIZES if size <= train["learner"].nunique()]
        by_size.append(diagnostics.sweep_training_size(train, test, rivals, sizes, repeats=5 // len(splits)))

    scored = pd.concat(scored)
    sweep, by_size = (pd.concat(tables).groupby(level=0).mean() for tables in (sweeps, by_size))
    by_iteration = errors(scored, fits)
    print(f"\n=== {name}, scenario {scenario} ===")
    show("The step k, on the training learners", sweep.T)
    print("best k:", (sweep * [1, 1, -1]).idxmin().to_dict())
    show("Held-out learners, averaged over iterations", averaged(by_iteration))
    if refits:
        refitted = scored.dropna(subset="glmm refit")
        show(
            f"The {refitted['learner'].nunique()} refitted learners",
            averaged(errors(refitted, ["glmm ml", "glmm refit"])),
        )
        print(f"mean gap between them: {(refitted['glmm ml'] - refitted['glmm refit']).abs().mean():.3f}")
    show("RMSE by the number of training learners", by_size.T)

    paths = {label: fits[label] for label in ("elo-growth", "glmm ml")}
    drawings = [
        partial(plot.growth_curve, fits["elo-growth"], train),
        partial(plot.k_sweep, sweep),
        partial(plot.rmse_by_iteration, by_iteration),
        *(
            partial(plot.learner_path, paths, test, each, reference="reference")
            for each in test["learner"].unique()[:2]
        ),
        partial(plot.bias_by_iteration, by_iteration),
        partial(plot.rmse_by_training_size, by_size),
    ]
    save(figures, f"growth-{name}-{scenario}", drawings)


def main() -> None:
    parser = parser_for("growth_paper", __doc__, ["decisive", "with_draws", "simulated"])
    parser.add_argument("--refits", type=int, default=5, help="how many held-out learners GLMM refit scores")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", eigm.BoundaryWarning)  # small training sets are meant to reach them
    for name in arguments.data:
        try:
            for scenario in (1, 2):
                run(name, scenario, arguments.refits, arguments.figures)
        except Unavailable as reason:
            print(f"{name}: skipped, {reason}")


if __name__ == "__main__":
    main()
