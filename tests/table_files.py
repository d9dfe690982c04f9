"""Frames as the bytes of every format that `read_table` takes, and files that expand."""

import gzip
import io
import struct
import tempfile
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat

_ODF = "urn:oasis:names:tc:opendocument:xmlns"


def saved(write):
    """Return the bytes that a function writes to a path."""
    with tempfile.TemporaryDirectory() as folder:
        write(str(path := Path(folder, "file")))
        return path.read_bytes()


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def xlsx(frame):
    frame.to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


def xlsx_of_xml(rows, strings=""):
    archive = zipfile.ZipFile(io.BytesIO(xlsx(pd.DataFrame({"a": [1]}))))
    return zipped(
        {name: archive.read(name) for name in archive.namelist()}
        | {
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
            "xl/sharedStrings.xml": f"<sst>{strings}</sst>",
        }
    )


def ods_of_xml(rows):
    spaces = " ".join(f'xmlns:{name}="{_ODF}:{name}:1.0"' for name in ("office", "table", "text"))
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def ods_cell(value, more=""):
    if pd.isna(value):
        return f"<table:table-cell {more}/>"
    if isinstance(value, str):
        start = f'<table:table-cell office:value-type="string" {more}>'
        return f"{start}<text:p>{escape(value)}</text:p></table:table-cell>"
    if isinstance(value, pd.Timestamp):
        kind = f'office:value-type="date" office:date-value="{value.isoformat()}"'
    else:
        kind = f'office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {kind} {more}/>"


def ods(frame):
    rows = ("".join(map(ods_cell, row)) for row in [frame.columns, *frame.to_numpy(object)])
    return ods_of_xml("".join(f"<table:table-row>{row}</table:table-row>" for row in rows))


def arff(frame, is_sparse=False):
    types = {"f": "numeric", "M": 'date "d MMM yyyy HH:mm"', "O": "string"}

    def token(value):
        text = f"{value:%d %b %Y %H:%M}" if isinstance(value, pd.Timestamp) else value
        return "?" if pd.isna(value) else repr(text)

    def line(row):
        pairs = (f"{index} {token(value)}" for index, value in enumerate(row) if value != 0)
        return f"{{{', '.join(pairs)}}}" if is_sparse else "\t".join(map(token, row)) + " % note"

    header = [f"@attribute {name!r} {types[dtype.kind]}" for name, dtype in frame.dtypes.items()]
    return "\n".join(["@relation r", *header, "@data", *map(line, frame.to_numpy(object))]).encode()


def _json(frame, lines):
    options = {"date_format": "iso", "force_ascii": False}
    return frame.to_json(
        orient="records", lines=lines, indent=0 if lines else 1, **options
    ).encode()


WRITERS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "xlsx": xlsx,
    "ods": ods,
    "html": lambda frame: (
        frame.fillna({"word": ""}).to_html(index=False, float_format=str).encode()
    ),
    "arff": arff,
    "sparse arff": lambda frame: arff(frame, is_sparse=True),
    "json lines": lambda frame: _json(frame, lines=True),
    "json": lambda frame: _json(frame, lines=False),
    "parquet": lambda frame: frame.to_parquet(),
    "feather": lambda frame: saved(frame.to_feather),
    "stata": lambda frame: saved(lambda path: frame.to_stata(path, write_index=False, version=118)),
    "spss": lambda frame: saved(lambda path: pyreadstat.write_sav(frame, path, compress=True)),
    "sas": lambda frame: saved(lambda path: pyreadstat.write_xport(frame, path)),
}


def _columnar(write, batch, count):
    def write_all(path):
        with write(path, batch.schema) as writer:
            for _ in range(count):
                writer.write(batch)

    return saved(write_all)


def _feather_writer(path, schema):
    return pa.ipc.new_file(path, schema, options=pa.ipc.IpcWriteOptions(compression="zstd"))


def _nulls(rows, columns):
    return pa.record_batch({str(n): pa.nulls(rows) for n in range(columns)})


def _long_lists():
    lists = pa.ListArray.from_arrays([0, 10**7], pa.nulls(10**7))
    return _columnar(pyarrow.parquet.ParquetWriter, pa.record_batch({"a": lists}), 20)


def _stata_with_many_rows():
    content = WRITERS["stata"](pd.DataFrame(np.zeros((1, 200))).add_prefix("x"))
    return content.replace(b"<N>" + struct.pack("<Q", 1), b"<N>" + struct.pack("<Q", 10**7))


# Each is under 2 MB, and would take many gigabytes if it were read.
EXPANDING = {
    "xlsx with a far cell": lambda: xlsx_of_xml(
        '<row><c r="A1"><v>1</v></c></row><row><c r="XFD1048576"><v>1</v></c></row>'
    ),
    "xlsx with a far row": lambda: xlsx_of_xml(
        f'<row>{"<c><v>1</v></c>" * 9000}</row><row r="1000000"><c><v>1</v></c></row>'
    ),
    "xlsx with one long string": lambda: xlsx_of_xml(
        "".join(f'<row><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 9000)),
        f"<si><t>{'x' * 10**7}</t></si>",
    ),
    "ods with repeats": lambda: ods_of_xml(
        '<table:table-row table:number-rows-repeated="1000000">'
        + ods_cell(1.0, 'table:number-columns-repeated="1000"')
        + "</table:table-row>"
    ),
    "html with spans": lambda: b"<table>" + b"<tr><td colspan=40000>1" * 50_000,
    "ragged csv": lambda: b"a,b\n" + b"1,2\n" * 100_000 + b"1," * 40_000,
    "json with ever new keys": lambda: b"".join(b'{"%d":1}\n' % n for n in range(40_000)),
    "sparse arff": lambda: (
        b"@relation r\n"
        + b"".join(b"@attribute a%d real\n" % n for n in range(20_000))
        + b"@data\n"
        + b"{}\n" * 100_000
    ),
    "gzip": lambda: gzip.compress(b"1,2\n" * 2**22) * 100,
    "parquet of nulls": lambda: _columnar(pyarrow.parquet.ParquetWriter, _nulls(10**6, 100), 2),
    "parquet of lists": _long_lists,
    "feather of nulls": lambda: _columnar(_feather_writer, _nulls(10**7, 300), 1),
    "stata": _stata_with_many_rows,
}
