"""MAT, NumPy and TDMS files. Each array, at any depth of structs, cells and groups, becomes one column or several."""

import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mpcc_hybrid.signals.logs.stamps import is_time_name
from mpcc_hybrid.signals.logs.table import Column, Table, check_bytes, check_size

_EXPORT = (
    "It holds a MATLAB object (such as a Simulink output, a timeseries or a table), which only MATLAB can open. "
    "Export plain arrays there, as in: s = out.logsout.get('y').Values; t = s.Time; y = s.Data; "
    "save('log.mat', 't', 'u', 'y'). For a table, use writetable."
)


def read_matlab(path: Path) -> Table:
    """The variables of a MAT file of any version, named as in `log.signals{0}.values[1]`."""
    from scipy.io import matlab

    version = matlab.matfile_version(path)[0]
    if version == 2:
        import h5py

        with h5py.File(path) as file:
            sizes: list[int] = []
            file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
            check_bytes(sum(sizes))
            return _table(_leaves("", {name: _from_hdf5(node) for name, node in file.items() if name[0] != "#"}))
    check_bytes(sum(_unpacked_sizes(path)) if version else 0)
    with warnings.catch_warnings(action="ignore"):  # about objects, which get a message of their own
        return _table(_leaves("", matlab.loadmat(path, appendmat=False, squeeze_me=True, struct_as_record=False)))


def read_npz(path: Path) -> Table:
    """The arrays that `numpy.savez` wrote. Pickled objects are refused."""
    with np.load(path, allow_pickle=False) as arrays:
        return _table(_leaves("", dict(arrays)))


def read_tdms(path: Path) -> Table:
    """The channels of a TDMS file, named as in `group.channel`. Each waveform has its own times."""
    from nptdms import TdmsFile

    channels = [channel for group in TdmsFile.read(path).groups() for channel in group.channels() if len(channel)]
    stamped = any(channel.dtype.kind == "M" or is_time_name(channel.name) for channel in channels)
    columns, origin = [], None
    for channel in channels:
        given, times = channel.properties, None
        if given.get("wf_increment") and not stamped:
            start = np.datetime64(given.get("wf_start_time", "1904-01-01"), "us")
            origin = start if origin is None else origin
            offset = (start - origin) / np.timedelta64(1, "s") + given.get("wf_start_offset", 0)
            times = offset + given["wf_increment"] * np.arange(len(channel))
        title = f"{channel.group_name}.{channel.name}"
        columns.append(Column(title, pd.Series(channel[:]), given.get("unit_string", ""), times=times))
    return Table(columns, ".")


def _table(found: Iterable[tuple[str, np.ndarray | None]]) -> Table:
    leaves = list(found)
    arrays = [(name.lstrip("."), array) for name, array in leaves if array is not None]
    hint = _EXPORT * (len(arrays) < len(leaves))
    if not arrays:
        raise ValueError(hint or "There is no numeric variable.")
    check_size(1, sum(array.shape[1] for _, array in arrays))
    columns = [
        Column(f"{name}[{j}]", pd.Series(cells), matrix=name) if array.shape[1] > 1 else Column(name, pd.Series(cells))
        for name, array in sorted(arrays, key=lambda item: len(item[1]) == 1)  # positions count signals first
        for j, cells in enumerate(array.T)
    ]
    return Table(columns, ".", hint=hint)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    """(name, array of shape (samples, channels)) for all arrays within a value, and (name, None) for objects."""
    if value is None or type(value).__name__ in ("MatlabOpaque", "MatlabObject"):
        yield name, None
    elif isinstance(value, dict) or hasattr(value, "_fieldnames"):
        for field, inner in (value if isinstance(value, dict) else vars(value)).items():
            yield from _leaves(f"{name}.{field}", inner) if not field.startswith("_") else ()
    elif isinstance(value, list) or np.asarray(value).dtype == object:
        for index, inner in enumerate(value if isinstance(value, list) else getattr(value, "flat", ())):
            yield from _leaves(f"{name}{{{index}}}", inner)
    elif (array := np.squeeze(value)).dtype.names:
        yield from _leaves(name, {field: array[field] for field in array.dtype.names or ()})
    elif array.dtype.kind in "biufcmM" + "U" * (array.size > 1) and array.size and array.ndim <= 2:
        array = np.atleast_2d(array).astype(array.dtype.newbyteorder("="), copy=False)
        yield name, array if array.shape[0] >= array.shape[1] else array.T


def _from_hdf5(node: Any) -> Any:
    """A value of a v7.3 file as `loadmat` gives one of v7, or None for an object."""
    kind = node.attrs.get("MATLAB_class", b"")
    if "MATLAB_object_decode" in node.attrs or b"." in kind:
        return None
    if kind == b"char" or "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
        return []
    if hasattr(node, "keys"):
        names = [name.tobytes().decode() for name in node.attrs.get("MATLAB_fields", ())] or list(node)
        fields = {name: _from_hdf5(node[name]) for name in names}
        # In an array of structs each field is a list, which unlike a cell array has no class.
        if names and "MATLAB_class" not in node[names[0]].attrs and isinstance(fields[names[0]], list):
            return [dict(zip(names, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        return fields
    if node.dtype != object:
        return node[()].T
    cells = [_from_hdf5(node.file[reference]) for reference in node[()].T.flat]
    return cells[0] if len(cells) == 1 else cells


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """The bytes of each variable of v5 to v7. A compressed one, of type 15, states them in its first eight."""
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128)[-2:] == b"IM" else ">II")
        while len(head := file.read(512)) > 8:
            kind, size = tag.unpack(head[:8])
            yield tag.unpack(zlib.decompressobj().decompress(head[8:], 8))[1] if kind == 15 else size
            file.seek(size + 8 - len(head), 1)
