"""Files that a release saved still open, whole, and give what they gave.

`python -m tests.test_format` writes those that are missing. A file that has been released is never written again.
"""

import json

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.models.registry import MODELS, model_class
from tests.conftest import ROOT, new_labels
from tests.variants import VARIANTS, sample_log

FOLDER = ROOT / "tests" / "saved" / "format-1"
FITS = [*MODELS, "bkt with features", "glmm by nuts"]
STATES = ["kt-irt-rich", "best-lr", "glmm by nuts"]


def path(name, suffix):
    return FOLDER / f"{name.replace(' ', '-')}.{suffix}"


def results(fit):
    """The estimates, and a trace that includes a new item and skill, each as sums that any change would move."""
    tables = fit.params | {"trace": fit.trace(FOLDER / "log.csv")}
    return {"log_likelihood": fit.log_likelihood} | {
        f"{name} {column}": float(np.sqrt(np.arange(1, len(table) + 1)) @ table[column])
        for name, table in tables.items()
        for column in table
    }


def going_on(tracker, *more):
    row = pd.read_csv(FOLDER / "log.csv").iloc[-1]
    return dict(tracker.update(row["learner"], correct=1, **row[["skill", "item", *more]]))


@pytest.mark.parametrize("name", FITS)
@new_labels
def test_a_saved_fit_gives_what_it_gave(name):
    expected = json.loads(path(name, "json").read_text())
    found = results(eigm.load(path(name, "eigm")))
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-8)


def test_a_saved_tracker_goes_on_as_it_did():
    expected = json.loads(path("tracker", "json").read_text())
    assert going_on(eigm.load(path("tracker", "eigm"))) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", STATES)
@new_labels
def test_a_state_text_is_restored_and_goes_on_as_it_did(name):
    saved, tracker = (
        json.loads(path(f"state of {name}", "json").read_text()),
        eigm.load(path(name, "eigm")).tracker(),
    )
    tracker.restore(saved["text"])
    assert tracker.state(json.loads(saved["text"])["learner"]) == json.loads(saved["text"])
    assert going_on(tracker, "difficulty") == pytest.approx(saved["next"], rel=1e-8)


def write_missing():
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (FOLDER / "log.csv").exists():
        log = sample_log().head(60).round(3)
        log.loc[5, ["item", "skill"]] = "new"
        log.to_csv(FOLDER / "log.csv", index=False)
    for name in [*FITS, "tracker"]:
        if path(name, "eigm").exists():
            continue
        if name == "tracker":
            saved = eigm.load(path("kt-irt-rich", "eigm")).tracker(FOLDER / "log.csv")
        elif name == "glmm by nuts":
            saved = eigm.GLMM(trend="linear").fit(sample_log(), eigm.NUTS(chains=2, draws=100))
        else:
            saved = (VARIANTS.get(name) or model_class(name))().fit(sample_log())
        saved.save(path(name, "eigm"))
        figures = going_on(saved) if name == "tracker" else results(saved)
        path(name, "json").write_text(json.dumps(figures, indent=0) + "\n")
    for name in (name for name in STATES if not path(f"state of {name}", "json").exists()):
        tracker = eigm.load(path(name, "eigm")).tracker(FOLDER / "log.csv")
        text = json.dumps(tracker.state(pd.read_csv(FOLDER / "log.csv")["learner"].iloc[-1]))
        saved = {"text": text, "next": going_on(tracker, "difficulty")}
        path(f"state of {name}", "json").write_text(json.dumps(saved) + "\n")


if __name__ == "__main__":
    write_missing()
