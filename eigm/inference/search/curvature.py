"""The covariance of an optimum, from differences of its gradient.

A covariance is returned as `spread[k, size]`, with covariance `spread.T @ spread`, so that a caller gets the
variance of any function by differentiating it along each row.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.linalg import lapack

Gradient = Callable[[np.ndarray], np.ndarray]
# Disjoint sets of coordinates -> the Hessian times the sum of each set's axes, `[sets, size]`.
Products = Callable[[list[np.ndarray]], np.ndarray]

NUDGE = 1e-5
FLATTEST = 1e-7  # the curvature given to directions that the data do not determine


def products_by_differences(gradients: Callable[[list[np.ndarray], float], np.ndarray]) -> Products:
    """From a function of `(sets, nudge)` that gives the gradient with each set of coordinates nudged."""

    def products(sets: list[np.ndarray]) -> np.ndarray:
        found = gradients([np.zeros(0, int), *sets], NUDGE)
        return (found[1:] - found[0]) / NUDGE

    return products


def joint_spread(products: Products, coordinates: np.ndarray, nuisance: np.ndarray | None) -> np.ndarray:
    """The full covariance of `coordinates`, allowing for the independent rows of `nuisance[units, k]`."""
    count = len(coordinates)
    columns = products([*coordinates[:, None], *(() if nuisance is None else nuisance.T)])
    hessian = columns[:count, coordinates]
    if nuisance is not None:
        own = inverse_root(columns[count:, nuisance].transpose(1, 2, 0))
        through = np.einsum("puk,ukl->pul", columns[:count, nuisance], own).reshape(count, -1)
        hessian -= through @ through.T
    return _spread(coordinates, hessian, columns.shape[1])


def coupled_spread(
    products: Products, coupled: np.ndarray, between: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """The full covariance, where the Hessian `between` the coordinates `coupled` is known off its diagonal."""
    coordinates, count = np.concatenate([coupled, others]), len(coupled)
    columns = products([coupled, *others[:, None]])
    hessian = np.zeros((len(coordinates), len(coordinates)))
    hessian[:count, :count] = between + np.diag(columns[0, coupled] - between.sum(axis=1))
    hessian[count:] = columns[1:, coordinates]
    hessian[:count, count:] = hessian[count:, :count].T
    return _spread(coordinates, hessian, columns.shape[1])


def separate_spread(products: Products, tables: Sequence[np.ndarray]) -> np.ndarray:
    """The covariance within each row of each `table[rows, k]`, with all else held at its estimate.

    An entry of -1 is no coordinate. Rows are nudged together, so whatever couples them leaks in. A table of one
    column can afford to nudge them a quarter at a time.
    """
    colours = [min(4 if table.shape[1] == 1 else 1, len(table)) for table in tables]
    parts = [
        table[first::count] for table, count in zip(tables, colours, strict=True) for first in range(count)
    ]
    columns = products([column[column >= 0] for part in parts for column in part.T])
    spreads, found = [], iter(columns)
    for table, count in zip(tables, colours, strict=True):
        present, blocks = table >= 0, np.zeros((*table.shape, table.shape[1]))
        for first, k in product(range(count), range(table.shape[1])):
            blocks[first::count, :, k] = next(found)[table[first::count]]
        root = inverse_root(np.where(present[:, :, None] & present[:, None], blocks, np.eye(table.shape[1])))
        spreads.append(np.zeros((table.shape[1], columns.shape[1])))
        spreads[-1][:, table[present]] = root[present].T
    return np.concatenate(spreads)


def _spread(coordinates: np.ndarray, hessian: np.ndarray, size: int) -> np.ndarray:
    # Cholesky's factor is ten times as quick as the eigenvalues, and serves unless some direction is flat.
    factor, failed = lapack.dpotrf((hessian + hessian.T) / 2)
    root = lapack.dtrtri(factor)[0]
    spread = np.zeros((len(coordinates), size))
    usable = not failed and np.vdot(root, root) < 1 / FLATTEST
    spread[:, coordinates] = (root if usable else inverse_root(hessian)).T
    return spread


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """`root` with `root @ root.T` the inverse of the Hessian, for one matrix or a stack."""
    size, axes = np.linalg.eigh((hessian + np.swapaxes(hessian, -1, -2)) / 2)
    return axes / np.sqrt(np.maximum(size, FLATTEST))[..., None, :]
