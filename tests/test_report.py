import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.report import page, wording
from eigm.report.findings import NOT_LEARNED, Findings

SCRIPT = "<script>document.title='run'</script>"
STUCK = "$x$ <b> 分数\x07"
CHROMIUM = shutil.which("chromium")


def tutor():
    """One skill that nobody learns, one item that nobody can do, and one learner who is far behind."""
    frame = eigm.simulate.mastery(150, 4, 12, items=6)
    rng = np.random.default_rng(0)
    for rows, chance in [
        (frame["skill"] == "S2", 0.5),
        (frame["item"] == "Q01", 0.05),
        (frame["learner"] == "L009", 0),
    ]:
        frame.loc[rows, "correct"] = rng.binomial(1, chance, rows.sum())
    return frame.replace({"skill": {"S2": STUCK}, "item": {"Q01": "W" * 300}, "learner": {"L009": SCRIPT}})


@pytest.fixture(scope="module")
def compared():
    return eigm.compare(
        tutor(), {"kt-irt": "kt-irt", "<i>": ("kt-irt", eigm.MAP(max_steps=1)), "<u>": "elo:em"}, test=0.05
    )


@pytest.fixture(scope="module")
def findings(compared):
    return Findings.of(compared.log)


@pytest.fixture(scope="module")
def report(compared, findings):
    return page.render(compared, findings, "<em>7b")


@pytest.mark.slow
class TestATutorsLog:
    def test_the_findings_name_what_was_planted(self, compared, findings):
        said = {each.section: each for each in wording.statements(compared, findings)}
        assert said["learners"].named[0][0] == SCRIPT
        assert said["items"].named[0][0].startswith("WWW")
        assert [name for name, _ in said["skills"].named] == [STUCK]
        assert findings.skills["verdict"].tolist() == [NOT_LEARNED, *["improving"] * 3]
        assert said["growth"].headline == "Learners are improving"

    def test_labels_stay_text_and_nothing_is_fetched(self, report):
        assert report.count("<script>") == 1
        assert not re.search("<(em|i|u)>", report)
        assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="([^"]*)', report))
        figures = [
            ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall('base64,([^"]*)', report)
        ]
        assert {"$x$ <b> 分数 ", "<i>"} <= {
            node.text for each in figures for node in each.findall(".//{*}text")
        }

    def test_a_failed_or_unconverged_model_is_mentioned(self, report):
        assert "&lt;u&gt;</b> could not be fitted" in report
        assert "&lt;i&gt;</b> warned" in report

    def test_the_page_stays_small_with_100000_learners(self, compared, findings):
        many = findings.learners.sample(100_000, replace=True, random_state=0)
        many.index = [f"{'long name ' * 30}{number}" for number in range(len(many))]
        large = page.render(compared, replace(findings, learners=many), "large")
        assert len(large.encode()) < 1e6
        assert "Only 500 of the 100,000 learners" in large

    @pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
    @pytest.mark.parametrize("width", [360, 1280])
    def test_in_a_browser_it_fits_and_sorts(self, report, findings, width, tmp_path):
        seen = in_browser(report, width, tmp_path)
        assert seen["title"] == "<em>7b: learning report"
        assert seen["width"] <= width
        assert seen["images"] == [True] * report.count("<img")
        assert seen["behind"] == SCRIPT
        assert seen["ascending"] == pytest.approx(np.sort(findings.learners["growth"]), abs=0.0051)
        assert seen["descending"] == seen["ascending"][::-1]


# A frame sets the width, because a headless window cannot be as narrow as a phone.
PROBE = """<iframe srcdoc="{report}" style="width: {width}px; height: 800px"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document, table = page.querySelector("#learner-table");
  const heading = [...table.rows[0].cells].find(cell => cell.textContent === "Growth");
  const sorted = () => {{
    heading.querySelector("button").click();
    return [...table.tBodies[0].rows].map(row => parseFloat(row.cells[heading.cellIndex].firstChild.data) + 0);
  }};
  document.querySelector("pre").textContent = JSON.stringify({{
    title: page.title, width: page.documentElement.scrollWidth, behind: table.rows[1].cells[0].textContent,
    images: [...page.images].map(image => image.naturalWidth > 0), ascending: sorted(), descending: sorted(),
  }});
}};
</script>"""


def in_browser(report, width, folder):
    (folder / "probe.html").write_text(PROBE.format(report=html.escape(report), width=width), "utf-8-sig")
    flags = "headless dump-dom disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    done = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, check=True, timeout=120
    )
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", done.stdout.decode())[1]))


def test_growth_is_measured_within_learners():
    frame = eigm.simulate.growth(200, 20).drop(columns="item")
    true = frame.groupby("learner")["reference"]
    growth = Findings.of(eigm.read(frame)).growth
    assert growth.low < (true.last() - true.first()).mean() < growth.high < growth.low + 1


@pytest.mark.slow
def test_weak_learners_quitting_is_not_growth():
    frame = eigm.simulate.growth(1000, 20, shape="flat", items="shuffled", dropout=0.2)
    survivors = frame.groupby("order")["reference"].mean()
    growth = Findings.of(eigm.read(frame)).growth
    assert survivors[20] - survivors[1] > 0.5
    assert growth.low < 0 < growth.high


@pytest.mark.slow
def test_growth_is_left_out_where_items_come_in_one_order(tmp_path):
    frame = eigm.simulate.growth(60, 20, items="fixed").drop(columns="difficulty")
    eigm.write_report(eigm.compare(frame, ["rasch"]), tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "This log cannot show growth" in report
    assert "furthest behind" in report
    assert not re.search('id="growth"|>Growth<', report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "correct", "by"), [("abcd", [1, 0, 1, 1], "learner"), ("aaaaa", [1, 1, 1, 1, 1], "time")]
)
def test_the_smallest_logs_get_a_report(learner, correct, by, tmp_path):
    frame = pd.DataFrame({"learner": list(learner), "correct": correct, "skill": "a", "difficulty": 0.0})
    eigm.write_report(eigm.compare(frame, ["elo"], by=by), tmp_path / "report.html")
    words = re.sub('base64,[^"]*', "", (tmp_path / "report.html").read_text("utf-8"))
    assert "Only elo was scored" in words
    assert not re.search(r"\bnan\b|Learners are improving", words)
