"""Opening what was saved."""

import os

from eigm.api.models import model_class
from eigm.core import archive
from eigm.core.fit import Fit
from eigm.errors import DataError


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a file written by `Fit.save`. No code in the file is run."""
    _, content, arrays = archive.read(path)
    try:
        return Fit.from_saved(model_class(content["model"]), content, arrays)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f"{path} holds a model that this eigm cannot use, perhaps a newer one's: {error}"
        ) from error
