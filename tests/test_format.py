"""Files that a release saved still open, whole, and give what they gave.

`python -m tests.test_format` writes those that are missing. A file that has been released is never written again.
"""

import json
import re

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.models.registry import MODELS, model_class
from eigm.results.archive import FORMAT_VERSION
from tests.conftest import ROOT, new_labels
from tests.variants import VARIANTS, sample_log

SAVED = ROOT / "tests" / "saved"
FOLDER = SAVED / "format-1"
FITS = {
    1: [name for name in MODELS if (FOLDER / f"{name}.eigm").exists()]
    + ["bkt with features", "glmm by nuts"],
    2: ["kt-irt-rich", "bkt with features", "glmm by nuts", "glmm by formula"],
}
FITS[2] += [name for name in MODELS if name not in FITS[1]]
STATES = {1: ["kt-irt-rich", "best-lr", "glmm by nuts"], 2: ["kt-irt-rich"]}


def each_of(names):
    return pytest.mark.parametrize(
        ("version", "name"), [(v, name) for v, own in names.items() for name in own]
    )


def path(version, name, suffix):
    return SAVED / f"format-{version}" / f"{name.replace(' ', '-')}.{suffix}"


def assert_as_saved(found, expected, version):
    """What format 1 called `mastery` is `learned`."""
    keys = {key: re.sub(r"^(trace )?mastery", r"\1learned", key) if version == 1 else key for key in expected}
    for key, now in keys.items():
        assert found[now] == pytest.approx(expected[key], rel=1e-8), key


def results(fit):
    """The estimates, and a trace that includes a new item and skill, each as sums that any change would move."""
    tables = fit.params | {"trace": fit.trace(FOLDER / "log.csv")}
    return {"log_likelihood": fit.log_likelihood} | {
        f"{name} {column}": float(np.sqrt(np.arange(1, len(table) + 1)) @ table[column].fillna(0))
        for name, table in tables.items()
        for column in table
    }


def going_on(tracker, *more):
    row = pd.read_csv(FOLDER / "log.csv").iloc[-1]
    return dict(tracker.update(row["learner"], correct=1, **row[["skill", "item", *more]]))


@each_of(FITS)
@new_labels
def test_a_saved_fit_gives_what_it_gave(version, name):
    fit = eigm.load(path(version, name, "eigm"))
    assert_as_saved(results(fit), json.loads(path(version, name, "json").read_text()), version)
    assert fit.trace(FOLDER / "log.csv")["proficiency"].between(0.01, 0.99).all()


@each_of({1: ["tracker", "tracker of items"], 2: ["tracker"]})
@new_labels
def test_a_saved_tracker_goes_on_as_it_did(version, name):
    expected = json.loads(path(version, name, "json").read_text())
    assert_as_saved(going_on(eigm.load(path(version, name, "eigm"))), expected, version)


@each_of(STATES)
@new_labels
def test_a_state_text_is_restored_and_goes_on_as_it_did(version, name, tmp_path):
    saved = json.loads(path(version, f"state of {name}", "json").read_text())
    eigm.load(path(version, name, "eigm")).save(tmp_path / "again.eigm")
    tracker, state = eigm.load(tmp_path / "again.eigm").tracker(), json.loads(saved["text"])
    tracker.restore(saved["text"])
    shown = {key: value for key, value in state.items() if key not in ("learner", "fit", "slots", "checksum")}
    assert_as_saved(tracker.state(state["learner"]), shown, version)
    assert_as_saved(going_on(tracker, "difficulty"), saved["next"], version)
    with pytest.raises(eigm.OtherFitError):
        eigm.load(path(1, "bkt", "eigm")).tracker().restore(saved["text"])


@new_labels
def test_format_1_gets_proficiency_and_mastery():
    saved = eigm.load(path(1, "tracker", "eigm"))
    replayed = saved.fit.tracker(FOLDER / "log.csv")
    found, expected = (
        pd.concat({name: own.skills(name) for name in saved.learners().index}).sort_index()
        for own in (saved, replayed)
    )
    assert found["answers"].equals(expected["answers"])
    assert (found[["proficiency", "mastery"]] - expected[["proficiency", "mastery"]]).abs().mean().max() < 0.1
    assert saved.predict("ana", item="Q01") == saved.predict("ana", item="Q01", skill="b")
    frame = sample_log()
    refitted = eigm.KTIRT().fit(frame).trace(frame)
    assert (saved.fit.trace(frame) - refitted)[["proficiency", "mastery"]].abs().max().max() < 0.05


def write_missing(version=FORMAT_VERSION):
    (SAVED / f"format-{version}").mkdir(exist_ok=True)
    for name in [*FITS[version], "tracker"]:
        if path(version, name, "eigm").exists():
            continue
        if name == "tracker":
            saved = eigm.load(path(version, "kt-irt-rich", "eigm")).tracker(FOLDER / "log.csv")
        elif name == "glmm by nuts":
            saved = eigm.GLMM(trend="linear").fit(sample_log(), eigm.NUTS(chains=2, draws=100))
        else:
            saved = (VARIANTS.get(name) or model_class(name))().fit(sample_log())
        saved.save(path(version, name, "eigm"))
        figures = going_on(saved) if name == "tracker" else results(saved)
        path(version, name, "json").write_text(json.dumps(figures, indent=0) + "\n")
    for name in (name for name in STATES[version] if not path(version, f"state of {name}", "json").exists()):
        tracker = eigm.load(path(version, name, "eigm")).tracker(FOLDER / "log.csv")
        text = json.dumps(tracker.state(pd.read_csv(FOLDER / "log.csv")["learner"].iloc[-1]))
        saved = {"text": text, "next": going_on(tracker, "difficulty")}
        path(version, f"state of {name}", "json").write_text(json.dumps(saved) + "\n")


if __name__ == "__main__":
    write_missing()
