"""Opening what was saved."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eigm.errors import DataError
from eigm.models.registry import model_class
from eigm.results import archive, format_one
from eigm.results.fit import Fit
from eigm.results.saving import from_saved
from eigm.results.tracker import Tracker


def load(path: str | os.PathLike[str]) -> Any:
    """Open the `Fit` or the `Tracker` that its `save` wrote. No code in the file is run."""
    saved = archive.read(path)
    with _usable(path):
        return _fit(saved) if saved.kind == "fit" else Tracker.from_saved(_fit(saved), saved)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit, or the fit of a saved tracker."""
    saved = archive.read(path)
    with _usable(path):
        return _fit(saved)


def _fit(saved: archive.Saved) -> Fit:
    own = saved.content if saved.kind == "fit" else saved.content["fit"]
    fit = from_saved(model_class(own["model"]), own, saved.arrays)
    return Fit.of(fit if saved.version > 1 else format_one.upgraded_fit(fit, own, saved.arrays))


@contextmanager
def _usable(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise DataError(
            f"{path} holds a model that this eigm cannot use, perhaps a newer one's: {error}"
        ) from error
