"""eigm, from a DataFrame to a result."""

import warnings

import eigm
from benchmarks.sides.released import model_class

warnings.simplefilter("ignore", eigm.BoundaryWarning)


def fit(frame, model, method="map", **settings):
    settings = model_class(model)(**settings)
    return lambda: settings.fit(frame, method).log_likelihood


def predict(frame, model, **settings):
    fitted = model_class(model)(**settings).fit(frame)
    return lambda: float(fitted.predict(frame).mean())


def fit_many(frame, model, method="map"):
    settings = model_class(model)()
    return lambda: sum(
        fit.log_likelihood for fit in eigm.fit_many(settings, frame, method, group="class").values()
    )
