"""What eigm raises and warns."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile


class DataError(ValueError):
    """The input cannot be used. The message names the cause and, where there is one, the row and column."""


class OtherFitError(DataError):
    """A learner's state was made under another fit, so it must be made again from their answers."""


class DataWarning(UserWarning):
    """Something in the input was merged, dropped or not recognised, and that changes the results."""


class Caution(str):
    """A note on how a log was read that is also issued as a `DataWarning`."""


class ConvergenceWarning(UserWarning):
    """A fit did not converge, so its numbers may be off."""


class BoundaryWarning(ConvergenceWarning):
    """Maximum likelihood has no finite answer for some estimates, which were left at a bound."""


class BatchWarning(UserWarning):
    """Some of a batch's logs could not be fitted. Their entries hold the errors."""


# By their keys in a fit's `warnings`.
WARNINGS = {
    "convergence": ConvergenceWarning,
    "boundary": BoundaryWarning,
    "unlinked": DataWarning,
    "dropped": DataWarning,
}


def warn_of_data(message: str) -> None:
    """Issue a `DataWarning` from the caller's own line, however deep in eigm its cause was found."""
    package = os.path.dirname(__file__) + os.sep
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = sum(1 for _ in takewhile(lambda file: file.startswith(package), files))
    warnings.warn(str(message), DataWarning, stacklevel=depth + 1)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], most: int = 10) -> str:
    """The first few names for a message, and how many more there are."""
    names = list(names)
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
