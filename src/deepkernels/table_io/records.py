"""Formats that name their columns and type their values: Arrow's, statistical programs', JSON."""

import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deepkernels.runtime.errors import InputError
from deepkernels.table_io.cells import as_text, name_key
from deepkernels.table_io.framing import distinct_names
from deepkernels.table_io.sources import check_size, opening

# How a file starts, what it is called, and its reader in pyreadstat.
_STATISTICAL = [
    (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00", "a Stata file", "read_dta"),
    (rb"\$FL[23]", "an SPSS file", "read_sav"),
    (rb"\x00{12}\xc2\xea\x81\x60", "a SAS file", "read_sas7bdat"),
    (rb"HEADER RECORD\*{7}LIB", "a SAS transport file", "read_xport"),
]
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


def binary(content: bytes, encoding: str | None) -> pd.DataFrame | None:
    """Return the table in Parquet, Feather, Stata, SPSS or SAS bytes, or None for other bytes."""
    if content.startswith(b"PAR1"):
        with opening("a Parquet file"):
            return _from_arrow(_parquet(content))
    if content.startswith((b"ARROW1\0", b"FEA1\0")):
        with opening("a Feather file"):
            return _from_arrow(_feather(content))
    for mark, what, reader in _STATISTICAL:
        if re.match(mark, content):
            with opening(what):
                return _statistical(content, reader, encoding)
    return None


def _parquet(content: bytes) -> pa.Table:
    from pyarrow import parquet

    declared = parquet.read_metadata(pa.BufferReader(content))
    groups = [declared.row_group(index) for index in range(declared.num_row_groups)]
    chunks = [(g.column(i), declared.schema[i]) for g in groups for i in range(g.num_columns)]
    # A list has many values in one row, and a value of fixed length may be long.
    size = sum(c.total_uncompressed_size + c.num_values * max(8, s.length) for c, s in chunks)
    check_size(sum(group.num_rows for group in groups), declared.num_columns, size // 4)
    file = parquet.ParquetFile(
        pa.BufferReader(content),
        read_dictionary=[column.path for column in declared.schema],  # Repeated text is held once.
        coerce_int96_timestamp_unit="us",  # In nanoseconds, years past 2262 wrap around.
        pre_buffer=False,
    )
    return file.read(use_threads=False)


def _feather(content: bytes) -> pa.Table:
    from pyarrow import dataset, feather

    if content.startswith(b"FEA1"):  # The first version has no compression.
        return feather.read_table(pa.BufferReader(content), use_threads=False)
    file = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
    rows = dataset.IpcFileFormat().make_fragment(pa.py_buffer(content)).count_rows()
    check_size(rows, len(file.schema))
    batches, size = [], 0
    for index in range(file.num_record_batches):
        batches.append(file.get_batch(index))
        check_size(size=(size := size + batches[-1].nbytes) // 4)
    return pa.Table.from_batches(batches, file.schema)


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    table.validate(full=True)
    frame = table.to_pandas(integer_object_nulls=True, use_threads=False)
    # Text that was read as a dictionary may be numbers or dates, unlike a declared category.
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    declared = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    texts = set(frame.select_dtypes("category")) - declared
    return frame.astype(dict.fromkeys(texts, object)).reset_index(drop=not any(frame.index.names))


def _statistical(content: bytes, reader: str, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    read = getattr(pyreadstat, reader)
    _, declared = read(io.BytesIO(content), metadataonly=True, encoding=encoding)
    check_size(declared.number_rows or 0, declared.number_columns)
    frame, declared = read(io.BytesIO(content), encoding=encoding)
    for name, labels in declared.variable_value_labels.items():
        # Labels on only some values, such as the ends of a scale, leave it a quantity.
        if frame[name].dropna().isin(list(labels)).all():
            frame[name] = frame[name].map(labels).astype("category")
    return frame


def is_json(text: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"', text) is not None


def json_records(text: str) -> pd.DataFrame:
    """Return JSON Lines, or one array of objects, with a row for each object."""
    decoder, records, end = json.JSONDecoder(), [], 0
    with opening("a JSON file"):
        while (start := _BETWEEN_RECORDS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            record, end = decoder.raw_decode(text, start)
            records.append(record)
    is_wrapper = len(records) == 1 and any(
        isinstance(value, list) and value and isinstance(value[0], dict | list)
        for value in records[0].values()
    )
    is_by_column = len(records) == 1 and all(
        isinstance(value, dict | list) for value in records[0].values()
    )
    if is_wrapper or is_by_column or not all(isinstance(record, dict) for record in records):
        raise InputError('JSON must have one object for each row, as orient="records" writes it.')
    return pd.DataFrame(dict(_fields(records)))


def _fields(records: list[Any]) -> Iterator[tuple[Any, pd.Series]]:
    keys = dict.fromkeys(chain.from_iterable(filter(None, records)))
    check_size(len(records), len(keys))
    for key in keys:
        yield key, pd.Series([(record or {}).get(key) for record in records], dtype=object)


def flattened(frame: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """Return a frame of single values, with distinct names and with rows numbered from one."""
    if frame.empty:
        raise InputError("It has no rows.")
    names, columns = [], []
    with opening("a table of nested values"):
        leaves = (_leaves(key, values, wanted) for key, values in frame.items())
        for name, column in chain.from_iterable(leaves):
            names.append(name)
            columns.append(column)
            check_size(len(frame), len(columns))
    flat = pd.concat(columns, axis=1, keys=distinct_names(names))
    return flat.set_axis(pd.RangeIndex(1, len(flat) + 1, name="row"))


def _leaves(name: Any, column: pd.Series, wanted: Collection[str]) -> Iterator[tuple[Any, Any]]:
    """Yield a column for each field of a struct or place in a vector. Other lists become text."""
    types = set(map(type, column.dropna())) if column.dtype == object else set()
    if not types & {dict, list, np.ndarray}:
        yield name, column
        return
    values = column.where(column.notna(), None).tolist()
    if dict not in types and name_key(name) not in wanted and _are_vectors(column.dropna()):
        values = [None if vector is None else dict(enumerate(vector)) for vector in values]
    elif types != {dict} or not any(values):
        yield name, column.map(_as_words, na_action="ignore")
        return
    for key, field in _fields(values):
        yield from _leaves(f"{name}.{key}", field, wanted)


def _are_vectors(lists: pd.Series) -> bool:
    lengths = {len(each) if isinstance(each, list | np.ndarray) else 0 for each in lists}
    items = chain.from_iterable(lists)
    return min(lengths) == max(lengths) > 0 and all(isinstance(i, Real | None) for i in items)


def _as_words(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray | dict):
        return " | ".join(map(_as_words, value.items() if isinstance(value, dict) else value))
    return as_text(value)
