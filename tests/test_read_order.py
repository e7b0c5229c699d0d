"""The same answers, however their order is written down: they come out in the true order, or are refused."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigm
from eigm import DataError, DataWarning

START = pd.Timestamp("2025-03-13 09:00")


def truth(seed=0, learners=30):
    """Four daily sessions of five answers."""
    rng, size = np.random.default_rng(seed), learners * 20
    frame = pd.DataFrame({"user_id": np.repeat(np.arange(learners), 20)})
    frame["problem_id"] = np.concatenate([rng.permutation(40)[:20] for _ in range(learners)])
    frame["correct"] = rng.integers(2, size=size)
    step = np.arange(size) % 20
    seconds = step // 5 * 86_400 + step % 5 * 180 + rng.integers(100, size=size)
    return frame, pd.Series(step), pd.Series(START + pd.to_timedelta(seconds, "s"))


def sequences(log):
    return pd.Series(log.item.text().astype(int)).groupby(log.learner.text().astype(int)).agg(list).to_dict()


def assert_true_order(frame, true, **options):
    for source in (frame, io.StringIO(frame.to_csv(index=False))):
        assert (
            sequences(eigm.read(source, **options))
            == true.groupby("user_id")["problem_id"].agg(list).to_dict()
        )


ARRANGEMENTS = {
    "as given": lambda frame: frame,
    "newest first": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "by item": lambda frame: frame.sort_values(["user_id", "problem_id"]),
}
CLOCKS = {
    "dates": lambda when: when,
    "day first": lambda when: when.dt.strftime("%d/%m/%Y %H:%M:%S"),
    "javascript": lambda when: when.dt.strftime("%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)"),
    "milliseconds": lambda when: when.dt.as_unit("ms").astype("int64"),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS)
@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("name", ["time", "created_at", "startTime", "Submitted At", "time_done"])
def test_a_time_sorts_under_any_usual_name(name, clock, arrange):
    frame, _, when = truth()
    assert_true_order(ARRANGEMENTS[arrange](frame.assign(**{name: CLOCKS[clock](when)})), frame)


@pytest.mark.parametrize("arrange", ARRANGEMENTS)
def test_other_evidence_of_the_order(arrange):
    frame, step, when = truth()
    for columns in (
        {"log_id": when.rank(method="first").astype(int)},
        {"log_id": when.rank(method="first").astype(int), "date": when.dt.date},
        {"order": step // 5, "timestamp": when},
        {"time": step + 1},
        {"time": step + np.random.default_rng(0).uniform(0, 0.9, len(step))},
        {"created_at": START, "start_time": when, "end_time": when + pd.Timedelta("9s")},
    ):
        assert_true_order(ARRANGEMENTS[arrange](frame.assign(**columns)), frame)


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_rows_with_an_uneven_clock_of_plain_numbers(seed):
    frame, _, _ = truth(seed)
    days = (
        pd.Series(np.random.default_rng(seed).exponential(size=len(frame))).groupby(frame["user_id"]).cumsum()
    )
    assert_true_order(frame.assign(time=days).sample(frac=1, random_state=seed), frame)


@pytest.mark.parametrize("name", ["date", "order"])
def test_in_a_file_that_runs_newest_first_so_do_the_ties(name):
    frame, step, when = truth()
    coarse = frame.assign(**{name: when.dt.date if name == "date" else step // 5})
    for rows in (coarse, coarse[::-1], coarse[::-1].sort_values(name, ascending=False, kind="stable")):
        assert_true_order(rows, frame)
    assert "newest first" in repr(eigm.read(coarse[::-1]))


def test_the_log_says_when_the_rows_decide():
    frame, _, when = truth()
    assert "no order or time, so each learner's answers are in the order of the rows" in repr(
        eigm.read(frame)
    )
    assert "share their time are in the order of the rows" in repr(eigm.read(frame.assign(date=when.dt.date)))
    assert "order of the rows" not in repr(eigm.read(frame.assign(date=when)))
    with pytest.warns(DataWarning, match="the rows are in no order"):
        eigm.read(frame.assign(date=when.dt.date).sample(frac=1, random_state=0))


def conflicts():
    frame, step, when = truth()
    rng = np.random.default_rng(0)
    seconds = rng.lognormal(2.5, 0.4, len(frame))
    in_turns = np.argsort(when.to_numpy(), kind="stable")
    by_item = START + pd.to_timedelta(frame["problem_id"], "D")
    trial = step % 5 + 1
    yield frame.assign(time=seconds), "how long each answer took", {"time": ""}
    yield frame.assign(time=seconds.round()).take(in_turns), "how long each answer took", {"time": ""}
    yield frame.assign(time=rng.uniform(5, 60, len(frame))), "how long each answer took", {"time": ""}
    yield frame.assign(time=seconds, order=step), "how long each answer took", {"time": ""}
    yield frame.assign(start_time=trial * 30), "rises and falls", {"time": ""}
    yield frame.assign(trial=trial, timestamp=when), "'trial' contradicts the time", {"order": ""}
    yield frame.assign(trial=trial, created_at=when)[::-1], "'trial' contradicts the time", {"order": ""}
    yield frame.assign(trial=trial), "'trial' starts again", {"order": ""}
    yield frame.assign(trial=trial, session=step // 5), "starts again .* each 'session'", {"order": ""}
    skill = rng.integers(4, size=len(frame))
    counted = frame.groupby([frame["user_id"], skill]).cumcount()
    yield frame.assign(skill=skill, iteration=counted), "starts again .* each skill", {"order": ""}
    yield frame.assign(Datum=when)[::-1], "'Datum' is not used", {"time": "Datum"}
    yield frame.assign(saved_on=CLOCKS["milliseconds"](when))[::-1], "is not used", {"time": "saved_on"}
    yield (
        frame.assign(am=CLOCKS["day first"](when)).sample(frac=1, random_state=0),
        "is not used",
        {"time": "am"},
    )
    yield frame.assign(date=START, created_at=when)[::-1], "'created_at' is not used", {"time": "created_at"}
    yield frame.assign(shown=by_item), "'shown' is not used", {"time": ""}
    yield frame.assign(t=CLOCKS["milliseconds"](when))[::-1], "'t' is not used", {"time": "t"}
    yield (
        frame.assign(event_date=when.dt.strftime("%Y%m%d%H%M%S"))[::-1],
        "is not used",
        {"time": "event_date"},
    )
    yield frame.assign(event_id=rng.permutation(len(frame))), "an id in no order", {"order": ""}
    yield frame.assign(trial_number=frame["problem_id"]), "the item's own number", {"order": ""}
    side_by_side = np.argsort(pd.Series(rng.exponential(size=len(frame))).groupby(frame["user_id"]).cumsum())
    for durations in (rng.gamma(6, 3, len(frame)), rng.uniform(5, 60, len(frame))):
        yield frame.assign(time=durations).take(side_by_side), "how long each answer took", {"time": ""}
    yield frame.assign(created_at=by_item), "the item's own date", {"time": ""}


@pytest.mark.parametrize(("frame", "cause", "way_out"), list(conflicts()))
def test_conflicting_evidence_is_refused_and_the_named_option_settles_it(frame, cause, way_out):
    with pytest.raises(DataError, match=cause) as refusal:
        eigm.read(io.StringIO(frame.to_csv(index=False)))
    for name, value in way_out.items():
        assert f'{name}="{value}" (--{name} ' in str(refusal.value)
    assert_true_order(frame, truth()[0], **way_out)


def test_a_few_answers_out_of_place_are_a_warning():
    frame, step, when = truth()
    when[3] += pd.Timedelta("30D")
    with pytest.warns(
        DataWarning, match=r"contradicts the time 'timestamp' in 0\.2% of the answers, such as row [35]"
    ):
        assert_true_order(frame.assign(order=step, timestamp=when), frame)


def test_dates_that_are_not_the_answers_own_do_no_harm():
    frame, step, when = truth()
    due = START + pd.to_timedelta(frame["problem_id"], "D")
    for columns in (
        {"born": START - pd.to_timedelta(frame["user_id"], "D")},
        {"due": due},
        {"reference": -0.1995 - step},
        {"price": [f"{2019 - n},5" for n in step]},
        {"shown": due, "order": step},
        {"due": due, "time": when},
    ):
        assert_true_order(frame.assign(**columns), frame)


def test_a_long_log_is_judged_by_a_sample_of_its_learners():
    frame, _, when = truth(learners=4000)
    assert sequences(eigm.read(frame.assign(date=when.dt.date)[::-1])) == sequences(eigm.read(frame))
    with pytest.raises(DataError, match="is not used"):
        eigm.read(frame.assign(Datum=when)[::-1])


def test_groups_may_use_the_same_names_and_orders():
    frame = pd.concat(
        [eigm.simulate.growth(8, 10, items="fixed", seed=seed).assign(cls=seed) for seed in range(2)]
    )
    fits = eigm.fit_many(eigm.Elo(k=0.3), frame, group="cls")
    assert [fit.record["answers"] for fit in fits.values()] == [80, 80]
    with pytest.raises(DataError, match="starts again"):
        eigm.read(frame)


def with_retries():
    """A wrong answer is tried again, up to twice, within the minute."""
    rng, rows = np.random.default_rng(0), []
    for learner, item in np.ndindex(20, 12):
        for _ in range(3):
            rows.append(
                (learner, item, int(rng.random() < 0.5), START + pd.Timedelta(days=item // 4, minutes=item))
            )
            if rows[-1][2]:
                break
    return pd.DataFrame(rows, columns=["user_id", "problem_id", "correct", "time"])


DOUBLINGS = {
    "in place": lambda frame: frame.loc[frame.index.repeat(2)],
    "appended": lambda frame: pd.concat([frame, frame]),
}


@pytest.mark.parametrize("double", DOUBLINGS)
@pytest.mark.parametrize("moment", ["order", "timestamp", "date", "retries", "daily retries"])
@pytest.mark.parametrize("skills", ["", "aa", "ab"])
def test_repeated_rows_are_one_answer_and_retries_stay(double, moment, skills):
    frame, step, when = truth()
    if "retries" in moment:
        frame = with_retries()
        frame["time"] = frame["time"].dt.date if "daily" in moment else frame["time"]
    else:
        frame[moment] = {"order": step, "timestamp": when, "date": when.dt.date}[moment]
    assert eigm.read(frame).size == len(frame)
    twice = DOUBLINGS[double](frame)
    if skills:
        twice = twice.assign(skill=np.where(twice.index.duplicated(), skills[1], skills[0]))
    with pytest.warns(DataWarning, match=f"merged {len(twice):,} rows"):
        log = eigm.read(twice)
    assert (sequences(log), log.correct.tolist()) == (sequences(eigm.read(frame)), frame["correct"].tolist())
    assert (log.answer_of_row == twice.index).all()
    assert not skills or log.skill.names.tolist() == ["~~".join(sorted(set(skills)))]


@given(st.sets(st.integers(0, 599), min_size=1), st.sampled_from(["order", "timestamp"]))
def test_any_rows_may_be_the_copies(rows, moment):
    frame, step, when = truth()
    frame[moment] = step if moment == "order" else when
    copied = pd.concat([frame, frame.iloc[sorted(rows)]])
    with pytest.warns(DataWarning, match=re.escape('keep them with attempts="all"')):
        assert_true_order(copied, frame)
    assert eigm.read(copied, attempts="all").size == len(copied)


def test_rows_that_may_be_answers_of_their_own_stay():
    frame, _, when = truth()
    numbered_in_each_skill = frame.assign(date=when.dt.date, problem_id=1, skill=frame["problem_id"])
    tries = pd.DataFrame({"user": 1, "item": "q", "correct": 0, "time": [5, 5]})
    for rows in (
        numbered_in_each_skill,
        numbered_in_each_skill.drop(columns="problem_id"),
        tries.assign(attempt=[1, 2]),
        tries.assign(order=[1, 2]),
        tries.assign(time="2025-03-14"),
        tries.assign(correct=None),
    ):
        assert eigm.read(rows).size == len(rows)


def test_copies_and_twins_beside_other_evidence():
    frame, _, when = truth()
    frame["timestamp"] = when
    changed = frame[::33].assign(correct=1 - frame["correct"])
    twins = DOUBLINGS["in place"](frame.drop(columns="problem_id")).assign(
        skill=["a", "b"] * 600, order=range(1200)
    )
    for rows, answers in ((pd.concat([frame, frame[1::5], changed]), 600 + len(changed)), (twins, 600)):
        with pytest.warns(DataWarning, match="merged"):
            assert eigm.read(rows).size == answers


def test_dates_that_cannot_be_used_are_named():
    with pytest.raises(DataError, match="'created_at' is not used"):
        eigm.read(
            io.StringIO(
                "user,correct,created_at,created_at\n1,1,2025-01-03,2024-01-01\n1,0,2025-01-02,2024-01-01"
            )
        )
    with pytest.warns(DataWarning, match="column 'created_at' has blanks or cells that are no dates"):
        eigm.read(truth()[0].assign(created_at="last week"))


def test_twins_that_nothing_places_are_a_warning():
    with pytest.warns(DataWarning, match="50% of the rows repeat the item and the outcome"):
        eigm.read(DOUBLINGS["in place"](truth()[0]))


@pytest.mark.parametrize(
    ("spell", "fault"),
    [
        (lambda logit: np.clip(np.round(5.5 + 2 * logit), 1, 10), "in steps from 1 to 10"),
        (lambda logit: np.digitize(logit, [-0.5, 0.5]), "in steps from 0 to 2"),
        (lambda logit: 25 + 3 * logit, "as ratings of difficulty do"),
        (lambda logit: 1 / (1 + np.exp(logit)), "from 0 to 1"),
        (lambda logit: 1 / (1 + np.exp(-logit)), "from 0 to 1"),
        (lambda logit: -logit, "as easiness is"),
    ],
)
def test_difficulties_that_are_not_logits_are_refused(spell, fault):
    frame = eigm.simulate.growth(60, 30, shape="flat", items="shuffled")
    frame["difficulty"] = spell(3 * frame["difficulty"])
    bank = frame.groupby("item")["difficulty"].first()
    for rows, options in ((frame, {}), (frame.drop(columns="difficulty"), {"difficulties": bank})):
        with pytest.raises(DataError, match=f'{fault}.*scale="logit"'):
            eigm.read(rows, **options)
        assert eigm.read(rows, **options, scale="logit").difficulty.tolist() == frame["difficulty"].tolist()


@pytest.mark.parametrize("items", ["adaptive", "fixed", "shuffled"])
@pytest.mark.parametrize("shape", ["paper", "flat", "jumps", "decline"])
def test_true_logits_are_never_refused(items, shape):
    for seed, learners in enumerate([3, 30, 1000]):
        assert (
            eigm.read(eigm.simulate.growth(learners, shape=shape, items=items, seed=seed)).difficulty
            is not None
        )


def test_a_column_that_is_denied_its_role_has_no_effect():
    frame = eigm.simulate.growth(30, 10, items="shuffled").drop(columns="difficulty")
    levels = frame.assign(difficulty=frame["item"].str[1:].astype(int))
    expected = eigm.Elo().fit(frame).predict(frame)
    pd.testing.assert_series_equal(eigm.Elo().fit(eigm.read(levels, difficulty="")).predict(levels), expected)
