"""The page: complete for every family and for awkward data, self-contained, and with names that stay text."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import families
import matplotlib.pyplot as plt
import numpy as np
import pytest

import mpcc_hybrid as mh

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.figures = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                kind, _, content = value.partition(",")
                assert kind == "data:image/svg+xml;base64"
                self.figures.append("".join(ElementTree.fromstring(base64.b64decode(content)).itertext()))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", families.NAMES)
def test_every_family_is_trusted_on_its_own_data(name):
    model = families.model(name, 2, name in ("linear", "rnn"))
    case = mh.assess(model, families.data(model, 400, 1, 0.001))
    faults = [finding.claim for finding in case.verdict.findings if finding.grade in ("poor", "caution")]
    assert faults == []
    assert bool(case.regions) == name.startswith("pwa")


def test_a_gain_that_reverses_is_named_as_the_cause_of_a_loop_that_does_not_settle():
    model = families.model("pwa", 2, True)

    def determinant(u):
        rest = [model.simulate([u + d] * 200, x0=model.typical_state).y[-1] for d in 1e-4 * np.eye(3, 2, -1)]
        return np.linalg.det(np.subtract(rest[1:], rest[0]))

    assert determinant(np.array([2.2, 1.9])) * determinant(np.array([2.2, 2.1])) < 0
    verdict = mh.assess(model, families.data(model, 400, 1, 0.001)).verdict
    assert "its gain reverses" in verdict.headline


def test_runs_missing_outputs_and_awkward_names(tmp_path):
    names = {"input_names": ["<b>u</b> $\\x$"], "output_names": ["温度\x00&amp;"]}
    model = mh.PWAModel([[[0.5, 1, 0], [0.5, 3, 0]]], [[[0, 0, 0]]], **names)
    u = [np.random.default_rng(n).normal(size=n) for n in (1700, 3, 200)]
    y = [np.where(np.arange(len(run))[:, None] % 3 == 1, np.nan, model.simulate(run, x0=[0]).y) for run in u]
    data = mh.Dataset(u, y, allow_missing=True, notes=["<i>note</i>"], units={names["input_names"][0]: "<u>"}, **names)
    case = mh.write_report(model, data, tmp_path / "r.html", title="<script>x</script>")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "b", "i", "u", "link"}
    for text in ("<b>u</b> $\\x$ [<u>]", "温度\\x00&amp;", "<i>note</i>", "<script>x</script>", case.verdict.headline):
        assert text in page.text
    assert len(page.figures) == 10
    assert "温度\\x00&amp;" in page.figures[1]
    assert "<b>u</b> $\\x$" in page.figures[-1]
    assert case.score.bfr == pytest.approx(1)


def test_a_model_that_diverges_still_gets_its_page(tmp_path):
    u = np.random.default_rng(0).normal(size=2000)
    data = mh.Dataset(u, mh.LinearModel(0.5, 1, 1).simulate(u, x0=[0]).y)
    mh.write_report(mh.PWAModel([[[30, 1, 0], [30, 2, 0]]], [[[0, 0, 0]]]), data, tmp_path / "r.html")
    assert "Do not rely on this model: it diverges" in Page(tmp_path / "r.html").text


def test_of_many_channels_the_worst_are_shown():
    true, model = (mh.LinearModel(0.5 * np.eye(12), np.diag(b), np.eye(12)) for b in ([1] * 11 + [3], [1] * 12))
    u = np.random.default_rng(0).normal(size=(300, 12))
    case = mh.assess(model, mh.Dataset(u, true.simulate(u, x0=np.zeros(12)).y))
    assert [len(side) for side in case.shown] == [4, 6]
    assert 11 in case.shown[1]
    assert len(case.plot_range()) == 10
    plt.close("all")


def test_figures_draw_on_the_given_axes():
    model = families.model("pwa")
    case = mh.assess(model, families.data(model, 300, 1, 0.01))
    panels = {
        "simulation": 2,
        "horizon": 1,
        "residuals": 2,
        "steps": 1,
        "range": 2,
        "bode": 2,
        "poles": 1,
        "loop": 2,
        "regions": 2,
    }
    for name, count in panels.items():
        axes = np.ravel(plt.subplots(count)[1])
        assert list(getattr(case, f"plot_{name}")(ax=axes)) == list(axes)
        assert all(axis.has_data() for axis in axes)
    with pytest.raises(ValueError, match="needs 2 axes"):
        case.plot_simulation(ax=axes[0])
    np.testing.assert_array_equal(case.plot_simulation()[0].lines[1].get_ydata(), case.score.predicted[:, 0])
    plt.close("all")
