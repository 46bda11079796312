"""Writers of the formats that no installed library writes."""

import zipfile
from xml.sax.saxutils import escape

import h5py
import numpy as np


def save_v73(path, variables):
    """A MAT file of version 7.3: HDF5 behind a 512-byte header, with transposed arrays."""

    def references(group, name, values):
        store = group.file.require_group("#refs#")
        made = [[put(store.create_group(str(len(store))), "value", value).ref] for value in values]
        return group.create_dataset(name, data=np.array(made, dtype=h5py.ref_dtype))

    def put(group, name, value):
        if isinstance(value, dict) or value.dtype.names:
            node, kind = group.create_group(name), "struct"
            fields = list(value) if isinstance(value, dict) else value.dtype.names
            letters = np.empty(len(fields), dtype=h5py.vlen_dtype("S1"))
            for index, field in enumerate(fields):
                (put if isinstance(value, dict) else references)(node, field, value[field])
                letters[index] = np.array(list(field), dtype="S1")
            node.attrs["MATLAB_fields"] = letters
        elif value.dtype == object:
            node, kind = references(group, name, value), "cell"
        else:
            node = group.create_dataset(name, data=np.atleast_2d(value.T), compression="gzip")
            kind = "Simulink.SimulationOutput" if value.dtype == np.uint32 else "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_ods(path, rows):
    """An OpenDocument spreadsheet of numbers, text, date-times and None."""

    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        if hasattr(value, "isoformat"):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    sheet = f'<office:spreadsheet><table:table table:name="Log">{body}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:body>{sheet}</office:body>", zipfile.ZIP_DEFLATED, 1)
