"""The growth model's fit without JAX, for logs in which every learner has as many answers."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import expit, ndtri
from scipy.stats import rankdata

K, BANDWIDTH, REACH = 0.5, 2.0, 10


def _ranked(frame):
    """Outcomes, difficulties, Elo before each answer and its z, each `[iterations, learners]`."""
    learner, names = pd.factorize(frame["learner"])
    order = np.lexsort((frame["order"].to_numpy(), learner))
    y, d = (
        frame[name].to_numpy(float)[order].reshape(len(names), -1).T.copy()
        for name in ("correct", "difficulty")
    )
    elo = np.full(y.shape, brentq(lambda start: (y[0] - expit(start - d[0])).sum(), -30, 30))
    for t in range(1, len(y)):
        elo[t] = elo[t - 1] + K * (y[t - 1] - expit(elo[t - 1] - d[t - 1]))
    return y, d, elo, ndtri((rankdata(elo.round(9), axis=1) - 0.5) / len(names))


def _log_likelihood(curve, y, d, z):
    logit = curve[:, :1] + curve[:, 1:] * z - d
    return float((y * logit - np.logaddexp(0, logit)).sum())


def scipy_minimize(frame, gradient=False):
    """The paper's procedure: for each iteration one `minimize` over all the data, optionally given the gradient."""

    def run():
        y, d, elo, z = _ranked(frame)

        def loss(line, weight):
            logit = line[0] + line[1] * z - d
            value = (weight * (np.logaddexp(0, logit) - y * logit)).sum()
            if not gradient:
                return value
            residual = weight * (expit(logit) - y)
            return value, [residual.sum(), (residual * z).sum()]

        curve = []
        for t in range(len(y)):
            weight = np.exp(-((np.arange(len(y))[:, None] - t) ** 2) / (2 * BANDWIDTH**2))
            curve.append(
                minimize(
                    loss, [elo[t].mean(), 1], (weight,), jac=gradient, bounds=[(None, None), (0, None)]
                ).x
            )
        return _log_likelihood(np.array(curve), y, d, z)

    return run


def numpy_newton(frame):
    """Newton's method on each iteration's window, started from the iteration before."""

    def run():
        y, d, elo, z = _ranked(frame)
        curve, line = [], np.array([elo[0, 0], 0.5])
        for t in range(len(y)):
            window = np.arange(max(t - REACH, 0), min(t + REACH + 1, len(y)))
            weight = np.exp(-((window[:, None] - t) ** 2) / (2 * BANDWIDTH**2))
            yw, dw, zw = (each[window[0] : window[-1] + 1] for each in (y, d, z))
            flat_z = zw.ravel()
            for _ in range(50):
                p = 1 / (1 + np.exp(dw - line[0] - line[1] * zw))
                residual, variance = (weight * (yw - p)).ravel(), (weight * p * (1 - p)).ravel()
                cross = variance @ flat_z
                hessian = [[variance.sum(), cross], [cross, (variance * flat_z) @ flat_z]]
                step = np.linalg.solve(hessian, [residual.sum(), residual @ flat_z])
                line = line + step
                if (np.abs(step) @ [1, 3]) ** 2 < 1e-5:  # eigm's stopping rule
                    break
            curve.append(line)
        return _log_likelihood(np.array(curve), y, d, z)

    return run
