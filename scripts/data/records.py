"""The public records of data/README.md, each split into training and test data."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat

import mpcc_hybrid as mh
from scripts.common import records_folder


class Record(NamedTuple):
    """Only the first `warmup` samples of each test run may give the initial state, and they are not scored."""

    train: mh.Dataset
    test: mh.Dataset
    warmup: int

    def score(self, model):
        """The model's free-run score on the test data."""
        return mh.evaluate(model, self.test, warmup=self.warmup)


def _mat(path, *names):
    variables = loadmat(records_folder() / path)
    return [variables[name].ravel() for name in names]


def _with_validation(path, dt, warmup):
    u, y, u_test, y_test = _mat(path, "U", "Y", "U_val", "Y_val")
    return Record(mh.Dataset(u, y, dt), mh.Dataset(u_test, y_test, dt), warmup)


def twotank():
    return _with_validation("twotank/TwoTanksMatlab.mat", 0.2, 10)


def damper():
    return _with_validation("mrdamper/Magneto.mat", 0.005, 50)


def cascaded_tanks():
    table = pd.read_csv(records_folder() / "cascaded_tanks/dataBenchmark.csv")
    return Record(mh.Dataset(table.uEst, table.yEst, 4.0), mh.Dataset(table.uVal, table.yVal, 4.0), 50)


def silverbox(last=105_712):
    """The test is the arrow. With last=127_400 the training data are all ten multisines."""
    data = mh.Dataset(*_mat("silverbox/SNLS80mV.mat", "V1", "V2"), 1 / 610.35)
    return Record(data[40_650:last], data[100:40_575], 50)


def emps():
    train, test = (mh.Dataset(*_mat(f"emps/DATA_EMPS{end}.mat", "vir", "qm"), 0.001) for end in ("", "_PULSES"))
    return Record(train, test, 20)


def ced():
    """Two runs, both in training and in the test."""
    table = pd.read_csv(records_folder() / "ced/DATAUNIF.csv")
    train, test = (mh.Dataset([part.u11, part.u12], [part.z11, part.z12], 0.02) for part in (table[:400], table[400:]))
    return Record(train, test, 10)


def tclab():
    table = np.loadtxt(records_folder() / "tclab/data.txt", delimiter=",", skiprows=1)
    return Record(*mh.Dataset(table[:, 1:3], table[:, 3:5], 1.0).split(0.7), 20)


def dryer():
    table = np.loadtxt(records_folder() / "daisy_dryer/dryer.dat")
    return Record(*mh.Dataset(table[:, 0], table[:, 1]).split(0.7), 50)


def steamgen():
    table = np.loadtxt(records_folder() / "daisy_steamgen/steamgen.dat")
    return Record(*mh.Dataset(table[:, 1:5], table[:, 5:9], 3.0).split(0.7), 50)


RECORDS = {
    loader.__name__: cache(loader)
    for loader in (twotank, damper, cascaded_tanks, silverbox, emps, ced, tclab, dryer, steamgen)
}


def robot(path):
    """The industrial robot, from the user's own copy of its MAT file."""
    variables = loadmat(path)
    train, test = (mh.Dataset(variables[f"u_{part}"].T, variables[f"y_{part}"].T, 0.1) for part in ("train", "test"))
    return Record(train, test, 50)
