"""How well the samplers mix with their defaults, and whether they agree: `python -m benchmarks.mixing`."""

import argparse
import sys

import numpy as np

import eigm
from benchmarks.harness import real
from eigm.evaluation.trials import fit_quietly
from eigm.fitting.bayes.sampling import WANTED_EFFECTIVE, WANTED_RHAT
from eigm.inference.mcmc.mixing import mixing
from eigm.models.registry import model_class

FILES = {"geometry": "tutors/geometry.csv", "chess": "chess/decisive.csv"}
MODELS = {
    "geometry": ["kt-irt", "bkt", "rasch", "afm", "pfa", "best-lr", "dynamic-rasch"],
    "chess": ["glmm", "rasch"],
}


def disagreement(*fits):
    """The difference of two fits' posterior means in Monte Carlo standard errors, for each parameter."""
    means, variances = [], []
    for fit in fits:
        draws = np.concatenate([each.reshape(len(each), -1) for _, each in sorted(fit.draws.items())], axis=1)
        draws = draws[:, np.ptp(draws, axis=0) > 0]
        means.append(draws.mean(axis=0))
        variances.append(
            draws.var(axis=0) / mixing(draws.reshape(fit.record["chains"], -1, draws.shape[1]))[1]
        )
    return (means[0] - means[1]) / np.sqrt(sum(variances))


def run(data, log, model):
    """Print a row for each sampler, and return whether all mixed."""
    fits, mixed = [], True
    for method in (method for method in ("nuts", "slice") if method in model.methods):
        fits.append(fit_quietly(model, log, method))
        rhat, size, thin = (fits[-1].record[name] for name in ("rhat", "ess", "thin"))
        divergences = fits[-1].record.get("divergences", "")
        mixed &= rhat <= WANTED_RHAT and size >= WANTED_EFFECTIVE and not divergences
        row = f"{data:<10}{model.name:<15}{method:<7}{rhat:>6.3f}{size:>7.0f}{divergences:>13}{thin:>6}"
        row += f"{fits[-1].record.get('restarts', ''):>10}"
        if len(fits) == 2:
            z = disagreement(*fits)
            row += f"  {np.sqrt(np.mean(z**2)):.2f}, {np.abs(z).max():.1f} of {len(z)}"
        print(row, flush=True)
    return mixed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=list(FILES), choices=list(FILES))
    parser.add_argument("--models", nargs="+", help="by default, all that apply")
    arguments = parser.parse_args()
    print(f"{'':<32} R-hat    ESS  divergences  thin  restarts  z against NUTS: root mean square, largest")
    mixed = True
    for data in arguments.data:
        log = eigm.read(real(FILES[data]))
        for name in arguments.models or MODELS[data]:
            mixed &= run(data, log, model_class(name)())
    sys.exit(not mixed)


if __name__ == "__main__":
    main()
