import json
from pathlib import Path

import families
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcc_hybrid as mh

SAMPLES = Path(__file__).parent / "files" / "version-1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
"""The outputs that each sample file gave, when it was written, under these inputs from a state of ones."""


def changed(tmp_path, name, change):
    document = json.loads((SAMPLES / f"{name}.json").read_text())
    change(document)
    (tmp_path / "model.json").write_text(json.dumps(document))
    return tmp_path / "model.json"


@pytest.mark.parametrize("name", families.NAMES)
def test_a_model_comes_back_exactly(name, tmp_path):
    model = families.model(name, 2, True)
    model.save(tmp_path / "model.json")
    loaded, data = mh.load(tmp_path / "model.json"), families.data(model, 40, noise=0.1)
    assert (loaded.family, loaded.dt, loaded.input_names) == (model.family, model.dt, model.input_names)
    np.testing.assert_array_equal(mh.evaluate(loaded, data).predicted, mh.evaluate(model, data).predicted)


@pytest.mark.parametrize("name", sorted(set(families.NAMES) - {"process"}))
def test_files_of_version_1_still_give_their_outputs(name):
    model = mh.load(SAMPLES / f"{name}.json")
    y = model.simulate(EXPECTED["u"], x0=np.ones(len(model.state_names))).y
    np.testing.assert_allclose(y[:, 0], EXPECTED[name], rtol=1e-10)
    assert (model.noise, model.variants) == (None, ())


@pytest.mark.parametrize("name", families.NAMES)
def test_files_of_version_2_still_give_their_predictions_and_errors(name):
    folder = SAMPLES.with_name("version-2")
    model, expected = mh.load(folder / f"{name}.json"), json.loads((folder / "expected.json").read_text())
    predicted = mh.predict(model, model.dataset(expected["u"], expected["y"]), warmup=8).predicted[-1, 0]
    variant = model.variants[0].simulate(expected["u"], x0=model.typical_state).y[-1, 0]
    np.testing.assert_allclose([predicted, variant, model.gains().standard_error.iloc[0]], expected[name], rtol=1e-3)


def test_an_infinite_constant_in_a_grey_box_is_saved(tmp_path):
    mh.GreyBox(lambda x, u, p: (np.clip(x + u, 0, np.inf), x), 1, 1, {}).model().save(tmp_path / "model.json")
    assert mh.load(tmp_path / "model.json").simulate([2, -5, 1], x0=[0]).x.ravel().tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rnn", lambda d: d.update(version=3), "newer mpcc_hybrid"),
        ("rnn", lambda d: d.update(format="other"), "not a model file"),
        ("rnn", lambda d: d.update(family="os.system"), "none of"),
        ("rnn", lambda d: d.pop("dt"), "lacks 'dt'"),
        ("rnn", lambda d: d["parameters"].pop("A"), "Expected the parameters"),
        ("rnn", lambda d: d["parameters"].update(A=[[1]]), "must have shape"),
        ("rnn", lambda d: d["parameters"].update(A=[[1, None], [0, 0]]), "NaN"),
        ("rnn", lambda d: d["inputs"].update(scale=[0]), "positive scales"),
        ("rnn", lambda d: d["settings"].update(states=10**12), "the limit is"),
        ("rnn", lambda d: d["settings"].update(hidden=[20_000] * 50), "the limit is"),
        ("polynomial", lambda d: d["settings"].update(states=2000, degree=15), "the limit is"),
        ("pwa", lambda d: d["settings"].update(pieces=10**15), "the limit is"),
        ("narx", lambda d: d["settings"].update(delay=10**9), "the limit is"),
        ("greybox", lambda d: d["settings"].update(substeps=1000), "the limit is"),
        ("greybox", lambda d: d["settings"].update(dt=7), "another sample time"),
        ("greybox", lambda d: d["settings"]["nodes"].append(["call", 0]), "no operation that is allowed"),
        ("greybox", lambda d: d["settings"]["nodes"].append(["add", 0, 10**6]), "no operation that is allowed"),
        ("greybox", lambda d: d["settings"]["nodes"].append(["input", 0, 2]), "no operation that is allowed"),
        ("greybox", lambda d: d["settings"]["results"][0].pop(), "each state"),
    ],
)
def test_a_damaged_newer_or_huge_file_is_refused(name, change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        mh.load(changed(tmp_path, name, change))


def test_a_truncated_file_is_refused(tmp_path):
    (tmp_path / "model.json").write_text((SAMPLES / "lstm.json").read_text()[:500])
    with pytest.raises(ValueError, match="not JSON"):
        mh.load(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["rnn", "pwa-states", "greybox"])
@given(choices=st.data(), value=st.sampled_from([None, -1, 1.5, 10**400, "text", [], [[]], {}, True]))
def test_any_one_wrong_entry_gives_an_error_or_a_model_that_runs(name, tmp_path, choices, value):
    def change(node):
        key = choices.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if isinstance(node[key], dict | list) and node[key] and choices.draw(st.booleans()):
            change(node[key])
        else:
            node[key] = value

    path = changed(tmp_path, name, change)
    try:
        model = mh.load(path)
    except ValueError as error:
        assert path.name in str(error)  # noqa: PT017 (either outcome is allowed)
    else:
        assert model.simulate(EXPECTED["u"], x0=np.ones(len(model.state_names))).y.shape == (6, 1)


def test_an_lc_file_of_version_1_still_gives_its_outputs():
    model = mh.load(SAMPLES / "lc.json")  # x+ = x / 2 + u - max(0, x - 1)
    assert (model.dt, model.input_names) == (0.5, ("valve",))
    assert model.simulate([3, 0, 0], x0=[0]).y[:, 0].tolist() == [0, 3, -0.5]
