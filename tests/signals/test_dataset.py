import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcc_hybrid as mh
from mpcc_hybrid.signals.writing import write_atomically


def test_shapes_names_and_copies():
    u = np.arange(5, dtype=np.uint8)
    data = mh.Dataset(u, np.ones((5, 2)), dt=0.5, input_names=["valve"])
    u[0] = 9
    assert (data.u.shape, data.u.dtype, data.u[0, 0]) == ((5, 1), np.float64, 0)
    assert list(data.to_frame()) == ["valve", "y1", "y2"]
    assert data.to_frame().index[-1] == 2
    assert len(data.plot()) == 3
    with pytest.raises(ValueError, match="read-only"):
        data.y[0] = 2


def test_lists_of_arrays_are_runs_and_nested_lists_are_rows():
    runs = mh.Dataset([np.zeros(3), np.zeros(4)], [np.ones(3), np.ones(4)])
    assert [len(run) for run in runs.runs] == [3, 4]
    with pytest.raises(ValueError, match="has 2 runs"):
        _ = runs.u
    assert mh.Dataset([[1, 2], [3, 4], [5, 6]], [0, 1, 2]).u.shape == (3, 2)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(-30, 30), st.integers(-30, 30))
def test_a_slice_keeps_runs_apart(lengths, start, stop):
    labels = [np.full(length, k) for k, length in enumerate(lengths)]
    data, expected = mh.Dataset(labels, labels), np.concatenate(labels)[start:stop]
    if not len(expected):
        with pytest.raises(ValueError, match="holds none"):
            data[start:stop]
        return
    assert [run.u[:, 0].tolist() for run in data[start:stop].runs] == [
        expected[expected == k].tolist() for k in np.unique(expected)
    ]


def test_split_is_in_time_order():
    train, test = mh.Dataset(range(10), range(10)).split(0.7)
    assert (train.y[-1, 0], test.y[0, 0], len(test)) == (6, 7, 3)
    with pytest.raises(ValueError, match="one part empty"):
        train.split(70)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"u": [1, np.nan], "y": [1, 2], "input_names": ["valve"]}, "'valve' holds NaN in row 1"),
        ({"u": [1, 2], "y": [[0, 1], [0, np.inf]], "allow_missing": True}, "'y2' holds infinity in row 1"),
        ({"u": [1, 2], "y": np.ma.array([1, 2], mask=[1, 0])}, "'y1' holds NaN in row 0"),
        ({"u": [np.ones(2), np.ones(2)], "y": [np.ones(2), np.ones(3)]}, "u of run 1 has 2 samples and y has 3"),
        ({"u": [], "y": []}, "no samples"),
        ({"u": [1j], "y": [1]}, "real numbers"),
        ({"u": [1], "y": [1], "dt": 0}, "dt must be a positive number"),
        ({"u": [1], "y": [1], "input_names": ["a"], "output_names": ["a"]}, "'a' is used twice"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        mh.Dataset(**arguments)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.json"
    write_atomically(path, "old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(path, "new \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
