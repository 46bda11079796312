"""MAT files. Each numeric variable, at any depth of structs and cells, becomes one column or several."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import matlab

from mpcc_hybrid.signals.logs.table import Column, Table, check_size

_OBJECT_MARK = 0xDD000000  # a v7.3 file stores an object as a few integers that start with this one
_EXPORT = (
    "It holds a MATLAB object (such as a Simulink output, a timeseries or a table), which only MATLAB can open. "
    "Export plain arrays there, as in: s = out.logsout.get('y').Values; t = s.Time; y = s.Data; "
    "save('log.mat', 't', 'u', 'y'). For a table, use writetable."
)


def read_matlab(path: Path) -> Table:
    """The variables of a MAT file of any version, named as in `log.signals{0}.values[1]`."""
    leaves = [
        leaf
        for name, value in _variables(path).items()
        if not name.startswith(("__", "#"))
        for leaf in _leaves(name, value)
    ]
    hint = _EXPORT if any(array is None for _, array in leaves) else ""
    arrays = [(name, array) for name, array in leaves if array is not None]
    if not arrays:
        raise ValueError(hint or "There is no numeric variable.")
    check_size(1, sum(array.shape[1] for _, array in arrays))
    columns = []
    for name, array in sorted(arrays, key=lambda item: len(item[1]) == 1):  # positions count signals first
        if array.shape[1] == 1:
            columns.append(Column(name, pd.Series(array[:, 0])))
        else:
            columns += [Column(f"{name}[{j}]", pd.Series(cells), matrix=name) for j, cells in enumerate(array.T)]
    return Table(columns, ".", hint=hint)


def _variables(path: Path) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # about objects, which get a message of their own
        if matlab.matfile_version(path)[0] == 2:
            import pymatreader

            check_size(sum(math.prod(shape) for _, shape, _ in pymatreader.whosmat(path)), 1)
            return pymatreader.read_mat(path)
        return matlab.loadmat(path, appendmat=False, squeeze_me=True, struct_as_record=False)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    """(name, array of shape (samples, channels)) for all numbers within a value, and (name, None) for objects."""
    if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject) or value is None:
        yield name, None
    elif isinstance(value, matlab.mat_struct | Mapping):
        for field, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            if not field.startswith("_"):
                yield from _leaves(f"{name}.{field}", inner)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for index, inner in enumerate(value if isinstance(value, list) else value.flat):
            yield from _leaves(f"{name}{{{index}}}", inner)
    elif (array := np.squeeze(value)).dtype.kind in "biufc" and array.size and array.ndim <= 2:
        if array.dtype == np.uint32 and array.flat[0] == _OBJECT_MARK:
            yield name, None
        else:
            array = np.atleast_2d(array).astype(array.dtype.newbyteorder("="), copy=False)
            yield name, array if array.shape[0] >= array.shape[1] else array.T
