"""What eigm raises and warns."""

from collections.abc import Iterable


class DataError(ValueError):
    """The input cannot be used. The message names the cause and, where there is one, the row and column."""


class ConvergenceWarning(UserWarning):
    """A fit did not converge, so its numbers may be off."""


class BoundaryWarning(ConvergenceWarning):
    """Maximum likelihood has no finite answer for some estimates, which were left at a bound."""


class BatchWarning(UserWarning):
    """Some of a batch's logs could not be fitted. Their entries hold the errors."""


def listed(names: Iterable[object], most: int = 10) -> str:
    """The first few names for a message, and how many more there are."""
    names = list(names)
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
