import io
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import eigm
from eigm.evaluation import diagnostics
from eigm.report import plot
from tests.conftest import new_labels

GROWTH = eigm.simulate.growth(60, 20).drop(columns="item")
AWKWARD = ["$x$", r"$\frac{$", "_hidden", "<script>"]
TUTOR = eigm.simulate.mastery(30, 4, 5).replace(
    {"skill": dict(zip(["S1", "S2", "S3", "S4"], AWKWARD, strict=True))}
)
BKT = eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    return eigm.EloGrowth().fit(GROWTH)


@pytest.fixture(scope="module")
def compared():
    models = {name: eigm.EloGrowth(k=0.2 * (n + 1)) for n, name in enumerate(AWKWARD)}
    return eigm.compare(GROWTH, models | {"failed": (eigm.EloGrowth(), "em")}, reference="reference")


def texts(ax):
    """What the figure says once it is drawn. It must have labelled axes."""
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    stream = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(stream, format="svg")
    return {node.text for node in ElementTree.fromstring(stream.getvalue()).findall(".//{*}text")}


def test_the_growth_curve_has_its_band_and_distributions(fit, ax):
    assert plot.growth_curve(fit, GROWTH, at=[4, 9], resamples=10, ax=ax) is ax
    curve, band = fit.params["curve"], diagnostics.curve_band(fit, GROWTH, 10)
    assert ax.lines[0].get_ydata() == pytest.approx(curve["mean"])
    shaded, *bells = (each.get_paths()[0].vertices for each in ax.collections)
    assert set(shaded[:, 1]) == {*band["mean_low"], *band["mean_high"]}
    for t, bell in zip([4, 9], bells, strict=True):
        mean, sd = curve.loc[t, ["mean", "sd"]]
        assert bell[bell[:, 0].argmax(), 1] == pytest.approx(mean)
        assert (bell[:, 0].min(), bell[:, 1].max()) == pytest.approx((t, mean + 2.5758 * sd), abs=1e-3)
    assert "95% bootstrap band" in texts(ax)


def test_without_an_axis_a_new_one_is_made(fit):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    first, second = plot.growth_curve(fit), plot.growth_curve(fit)
    pyplot.close("all")
    assert first.figure is not second.figure


@pytest.mark.parametrize(
    "name", ["auc", "differences", "calibration", "rmse_by_iteration", "bias_by_iteration"]
)
def test_a_comparisons_figures_name_its_models_as_text(compared, name, ax):
    said = texts(getattr(plot, name)(compared, ax=ax))
    assert set(AWKWARD) <= said
    assert "failed" not in said


def test_auc_bars_end_at_the_tables_values(compared, ax):
    plot.auc(compared, ax=ax)
    table = compared.table.dropna(subset="auc")
    assert [bar.get_x() + bar.get_width() for bar in ax.patches] == pytest.approx(table["auc"])
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert ends == pytest.approx(table[["auc_low", "auc_high"]].to_numpy())


@pytest.mark.parametrize("column", ["rmse", "bias"])
def test_errors_by_iteration_are_the_tables(compared, column, ax):
    getattr(plot, f"{column}_by_iteration")(compared, ax=ax)
    assert ax.lines[0].get_ydata() == pytest.approx(compared.by_iteration.loc[compared.best, column])


def test_the_sweep_marks_each_best_step(ax):
    sweep = pd.DataFrame(
        {"elo": [3, 2, 1], "elo-growth": [1, 2, 3], "spearman": [0.1, 0.9, 0.2]}, [0.1, 0.2, 0.3]
    )
    assert "Elo: RMSE" in texts(plot.k_sweep(sweep, ax=ax))
    assert [line.get_xydata().tolist() for line in ax.lines[3:]] == [[[0.1, 1]], [[0.3, 1]], [[0.2, 0.9]]]


def test_training_sizes(ax):
    sweep = pd.DataFrame({"$a$": [0.9, 0.7]}, [10, 1000])
    assert {"$a$", "10", "1,000"} <= texts(plot.rmse_by_training_size(sweep, ax=ax))


def test_a_learners_path_is_their_trace(fit, ax):
    frame = GROWTH.replace({"learner": {"L07": "$x$"}})
    assert "$x$" in texts(plot.learner_path(fit, frame, "$x$", reference="reference", ax=ax))
    own = frame.join(fit.trace(frame)).query("learner == '$x$'")
    assert (
        pytest.approx(own[["ability", "reference"]].to_numpy())
        == np.array([line.get_ydata() for line in ax.lines]).T
    )


def test_presentation_order_of_a_fixed_order_is_the_diagonal(ax):
    texts(plot.presentation_order(eigm.simulate.growth(5, 6, items="fixed"), ax=ax))
    assert ax.lines[0].get_xydata().tolist() == [[n, n] for n in range(1, 7)]


def test_learning_curves_name_skills_as_text(ax):
    assert set(AWKWARD) <= texts(plot.learning_curves(TUTOR, BKT.fit(TUTOR), ax=ax))
    assert [line.get_ydata()[0] for line in ax.lines[:4]] == pytest.approx([0.41] * 4)


@new_labels
def test_estimated_learning_leaves_out_fits_without_mastery(fit, ax):
    frame = GROWTH.assign(skill="a")
    bkt = BKT.fit(TUTOR)
    said = texts(plot.estimated_learning({"$bkt$": bkt, "growth": fit}, frame, ax=ax))
    assert {"$bkt$", "growth"} & said == {"$bkt$"}
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(diagnostics.estimated_learning(bkt, frame).median())


def test_posterior_and_point_estimates_are_matched_by_label(fit, ax):
    mean = fit.params["curve"]["mean"].to_numpy()
    table = {"mean": mean + 1, "mean_low": mean, "mean_high": mean + 2}
    posterior = replace(fit, method="nuts", tables={"iteration": table})
    shorter = eigm.EloGrowth().fit(GROWTH[GROWTH["order"] < 20])
    assert "mean by nuts" in texts(plot.posterior_against_point(posterior, shorter, "mean", ax=ax))
    assert ax.lines[0].get_xydata() == pytest.approx(np.c_[shorter.params["curve"]["mean"], mean[:19] + 1])


def test_what_cannot_be_drawn_is_explained(fit, compared, ax):
    refusals = {
        "no growth curve": lambda: plot.growth_curve(BKT.fit(TUTOR), ax=ax),
        "reference=": lambda: plot.rmse_by_iteration(replace(compared, by_iteration=None), ax=ax),
        "no learner 'zed'": lambda: plot.learner_path(fit, GROWTH, "zed", ax=ax),
        "no skill 'z'": lambda: plot.learning_curves(TUTOR, skills=["z"], ax=ax),
        "mastery": lambda: plot.estimated_learning(fit, GROWTH, ax=ax),
        "parameter 'slip'": lambda: plot.posterior_against_point(fit, fit, "slip", ax=ax),
    }
    for message, draw in refusals.items():
        with pytest.raises(ValueError, match=message):
            draw()
