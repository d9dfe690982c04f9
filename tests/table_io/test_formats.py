"""Every format gives the frame that was written, or an `InputError`."""

import bz2
import gzip
import io
import lzma
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
from table_files import EXPANDING, WRITERS, ods_cell, ods_of_xml, saved, zipped

import deepkernels as dk
from deepkernels.table_io.reader import ReadOptions, read_raw

WORDS = ["Aa", "aa", "x, y", "p;q", 'say "hi"', "O'Neil", "Zürich", "<b>", "50% {off}", "a|b"]
PACKINGS = [
    bytes,
    gzip.compress,
    bz2.compress,
    lambda content: lzma.compress(content, preset=0),
    lambda content: zipped({"d/table": content, "__MACOSX/d/._table": "", "README.txt": ""}),
]


def random_frame(rng):
    count = rng.integers(3, 25)
    minutes = rng.integers(-(10**7), 3 * 10**7, count) * np.timedelta64(60 * 10**6, "us")
    columns = {
        "whole": rng.integers(-3, 5000, count).astype(float),
        "real": (rng.normal(size=count) * 10.0 ** rng.integers(5)).round(4),
        "word": pd.Series(rng.choice(WORDS, count), dtype=object),
        "moment": np.datetime64("1990-01-01", "us") + minutes,
    }
    frame = pd.DataFrame(columns)
    frame.loc[0, ["real", "moment"]] = 0.25, pd.Timestamp("2001-02-13")  # They show conventions.
    for row in range(1, count, 3):
        frame.iloc[row, rng.integers(4)] = None
    return frame[rng.permutation(frame.columns)]


@pytest.mark.filterwarnings("error::deepkernels.DataWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_random_frames_come_back_from_every_format_and_packing(read, rng, name):
    for pack in PACKINGS:
        frame = random_frame(rng)
        pd.testing.assert_frame_equal(read(pack(WRITERS[name](frame))), frame, rtol=1e-12)


@pytest.mark.filterwarnings("error::deepkernels.DataWarning")
@pytest.mark.parametrize("seed", range(30))
def test_random_frames_come_back_under_every_convention(read, seed):
    rng = np.random.default_rng(seed)
    frame, (group, decimal) = random_frame(rng), rng.choice([",.", ".,", " ,", "'.", "\0.", "\0,"])
    marks = str.maketrans({",": group.strip("\0"), ".": decimal})
    days = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"])
    text = frame.to_csv(
        index=False,
        sep=str(rng.choice(list(",;\t|"))),
        float_format=lambda number: f"{number:,}".removesuffix(".0").translate(marks),
        date_format=f"{days} {rng.choice(['%H:%M', '%I:%M:%S %p', '%H:%M:%S+00'])}",
        na_rep=str(rng.choice(["", "NA", "#N/A", "NULL"])),
        quoting=int(rng.integers(2)),
        lineterminator=str(rng.choice(["\n", "\r\n", "\r"])),
    )
    content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]))
    pd.testing.assert_frame_equal(read(content), frame)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_mutants_are_read_or_refused(read, rng, name):
    original, outcomes = WRITERS[name](random_frame(rng)[:4]), set()
    for number in range(25):
        content = bytearray(original if number else original[:9])
        for place in rng.integers(len(content), size=number % 4):
            content[place : place + rng.integers(3)] = [rng.choice(list(b"\"',;\n\0\xff9 .-e{}<%"))]
        try:
            outcomes.add(type(read(bytes(content))))
        except dk.InputError as error:
            outcomes.add(type(error))
    assert outcomes == {pd.DataFrame, dk.InputError}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPANDING)
def test_a_file_that_expands_is_refused_before_it_does(read, monkeypatch, name):
    content = EXPANDING[name]()
    monkeypatch.setattr("deepkernels.runtime.memory.available", lambda: 2 * 10**8)
    with pytest.raises(dk.InputError, match=r"Reading it.* needs [\d,.]+ .B|Cell limit"):
        read(content)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("limit", "message"), [("ROWS", "Rows"), ("COLUMNS", "Columns")])
def test_tables_past_a_limit_are_refused(read, rng, monkeypatch, name, limit, message):
    content = WRITERS[name](random_frame(rng))
    monkeypatch.setattr(f"deepkernels.runtime.limits.{limit}", 2)
    with pytest.raises(dk.InputError, match=f"{message}: .* past the limit of 2"):
        read(content)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a,b\n1,2"))))
    assert dk.read_table("-").to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.csv": "", "b.csv": ""}), "one table, not .'a.csv', 'b.csv'"),
        (gzip.compress(b"a,b\n1,2\n")[:-6], "or an archive"),
        ('{"a": 1}\n{"a": }', "line 2"),
        ('{"a": {"0": 1}, "b": {"0": 2}}', "one object for each row"),
        ('{"count": 1, "rows": [{"a": 1}]}', "one object for each row"),
        ("@relation r\n@attribute a real\n@data\n1,{-2}", "Line 4 has the weight"),
        ("@relation r\n@attribute a real\n@data\n{3 1}", "attribute 3"),
        ("@relation r\n@attribute a date yyyy\n@data\nMay", "line 4: 'May' is not a date"),
    ],
    ids=range(8),
)
def test_errors_name_the_cause(read, content, message):
    with pytest.raises(dk.InputError, match=message):
        read(content)


def test_the_types_of_a_database_in_parquet(read):
    table = pa.table(
        {
            "price": [Decimal("1.50"), None],
            "until": np.array(["9999-12-31", "1066-10-14"], "datetime64[ms]"),
            "code": [2**60 + 1, 2**60 + 2],
            "home": [{"city": "Rome", "place": {"x": 1.5}}, None],
            "vector": [[1.0, 2.0], [3.0, 4.0]],
            "tags": [["a", "b"], ["c"]],
        }
    )
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    found = read(saved(lambda path: pyarrow.parquet.write_table(table, path, **options)))
    assert found.iloc[0].to_dict() == {
        "price": 1.5,
        "until": pd.Timestamp("9999-12-31"),
        "code": str(2**60 + 1),
        "home.city": "Rome",
        "home.place.x": 1.5,
        "vector.0": 1,
        "vector.1": 2,
        "tags": "a | b",
    }


def test_value_labels_make_a_category_only_if_every_value_has_one(read):
    frame = pd.DataFrame({"sex": [1, 2, np.nan], "mood": [1.0, 3, 5], "age": [30.0, 99, 41]})
    options = {
        "variable_value_labels": {"sex": {1: "m", 2: "f"}, "mood": {1: "sad", 5: "glad"}},
        "missing_ranges": {"age": [99]},
    }
    found = read(saved(lambda path: pyreadstat.write_sav(frame, path, **options)))
    assert found["sex"].tolist() == ["m", "f", None]
    np.testing.assert_array_equal(found[["mood", "age"]].T, [[1, 3, 5], [30, np.nan, 41]])


def test_arff_follows_its_declarations(read, tmp_path):
    content = """@relation r
        @attribute day date "MM.dd.yyyy'T'HH" % a remark
        @attribute 'the class'{NA, null, 'a\\'b'}
        @attribute n integer
        @data
        01.02.2020T05, 'a\\'b', 3, {0.5}
        ?\tnull\t? % it's unknown
        {2 7}, {2}
    """
    with pytest.warns(dk.DataWarning, match="weights"):
        found = read(content)
    assert found["the class"].tolist() == ["a'b", "null", "NA"]
    assert found["day"].tolist() == [pd.Timestamp("2020-01-02 05:00"), pd.NaT, pd.Timestamp(0)]
    weights = read_raw(tmp_path / "table.csv", ReadOptions()).weights
    assert weights.to_dict() == {6: 0.5, 7: 1, 8: 2}


def _merged_xlsx():
    book = openpyxl.Workbook()
    for row in ["A title"], ["site", "x", "y"], ["east", 1, 2], [None, 3, 4], ["west", 5]:
        book.active.append(row)
    for cells in "A1:C1", "A3:A4", "B5:C5":
        book.active.merge_cells(cells)
    book.copy_worksheet(book.active).sheet_state = "hidden"
    return saved(book.save)


def _merged_ods():
    covered = "<table:covered-table-cell/>"
    rows = [
        ods_cell("A title", 'table:number-columns-spanned="3"'),
        "".join(map(ods_cell, ["site", "x", "y"])),
        ods_cell("east", 'table:number-rows-spanned="2"') + ods_cell(1) + ods_cell(2),
        covered + ods_cell(3) + ods_cell(4),
        ods_cell("west") + ods_cell(5, 'table:number-columns-spanned="2"') + covered,
    ]
    return ods_of_xml("".join(f"<table:table-row>{row}</table:table-row>" for row in rows))


def _merged_html():
    return """<html><table><tr><td colspan=3>A title<tr><th>site<th>x<th>y
        <tr><td rowspan=2>east<td>1<td>2<tr><td><b>3</b><td>4<tr><td>west<td colspan=2>5"""


@pytest.mark.parametrize("content", [_merged_xlsx, _merged_ods, _merged_html])
def test_merged_cells_hold_their_value_and_hidden_sheets_are_passed_over(read, content):
    expected = {"site": ["east", "east", "west"], "x": [1, 3, 5], "y": [2, 4, 5]}
    assert read(content()).to_dict("list") == expected
