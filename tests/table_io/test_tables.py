"""A table gives the same frame however it was saved."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest

import deepkernels as dk

HEADER = ["city", "price", "count", "day"]
ROWS = [
    ["Zürich", "1234.5", "3", "2024-01-25"],
    ["São Paulo", "-0.25", "", "2024-02-03"],
    ["Köln", "", "1200", "2023-12-31"],
    ["Zürich", "17", "4", ""],
]
EXPECTED = pd.DataFrame(
    {
        "city": pd.Series([row[0] for row in ROWS], dtype=object),
        "price": [1234.5, -0.25, np.nan, 17],
        "count": [3, np.nan, 1200, 4],
        "day": np.array([row[3] or None for row in ROWS], "datetime64[us]"),
    }
)


def text(separator=",", **columns):
    table = pd.DataFrame(ROWS, columns=HEADER).assign(**columns)
    return table.to_csv(index=False, sep=separator, lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dk.read_table(path, **options)

    return write_and_read


VARIANTS = {
    "plain": text(),
    **{f"separator {mark!r}": text(mark) for mark in ";\t|"},
    "declared separator": "sep=;\n" + text(";"),
    **{name: text().encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]},
    "windows lines": text().replace("\n", "\r\n"),
    "old mac lines": text().replace("\n", "\r"),
    "no last newline": text().strip(),
    "decomposed accents": text().replace("ü", "u\u0308"),
    "titles": "Sales report\nExported, today\n\n" + text(),
    "padded title": "Sales report,,,\n,,,\n" + text(),
    "comments": "# made by a script, version 2, on Monday, at noon, by hand\n" + text(),
    "blank rows": text().replace("\n", "\n,,,\n\n"),
    "blank columns": "".join(f",{line},,\n" for line in text().splitlines()),
    "trailing separator": text().replace("\n", ",\n").replace("day,", "day"),
    "repeated header": text().replace("Köln", "city,price,count,day\nKöln"),
    "stray spaces": text().replace(",", " ,\u00a0 "),
    "decimal commas": text(";", price=["1234,5", "-0,25", "", "17"]),
    "quoted decimal commas": text(price=["1234,5", "-0,25", "", "17"]),
    "thousands": text(price=["1,234.5", "-0.25", "", "17"], count=["3", "", "1,200", "4"]),
    "european": text(";", price=["1.234,5", "-0,25", "", "17"], count=["3", "", "1.200", "4"]),
    "spaced thousands": text(";", price=["1\u202f234,5", "\u22120,25", "", "17"]),
    "swiss thousands": text(price=["1'234.5", "-0.25", "", "17"]),
    "money": text(price=["$1,234.50", "($0.25)", "", "17 €"]),
    "percent": text(price=["123450%", "-25 %", "", "1700%"]),
    "full width": text(price=["\uff11\uff12\uff134\uff0e5", "\uff0d0.25", "", "17"]),
    "stray nul": text().replace("Köln", "Kö\0ln"),
    "exponents": text(price=["1.2345E+03", "-2.5e-1", "", "+17"]),
    "protected": text(count=['="3"', "", "'1200", "004"]),
    **{
        f"gap {gap}": text(price=["1234.5", "-0.25", gap, "17"])
        for gap in ["NA", "?", "-", "#N/A", "None", "null"]
    },
    "day first": text(day=["25/01/2024", "03/02/2024", "31/12/2023", ""]),
    "month first": text(day=["1/25/24", "2/3/24", "12/31/23", "n/a"]),
    "dotted dates": text(day=["25.01.2024", "3.2.2024", "31.12.2023", ""]),
    "named months": text(day=["25 Jan 2024", "February 3, 2024", "31-Dec-23", ""]),
    "timestamps": text(
        day=["2024-01-25T00:00:00Z", "2024-02-03 01:00:00+01:00", "2023/12/31 12:00 AM", ""]
    ),
    "arff": "% note\n@RELATION r\n@attribute city string\n@attribute 'price' real\n"
    "@attribute count numeric\n@attribute day date\n@data\n"
    + "".join(f"'{row[0]}', " + ",".join(cell or "?" for cell in row[1:]) + "\n" for row in ROWS),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", VARIANTS)
def test_saved_another_way(read, name):
    pd.testing.assert_frame_equal(read(VARIANTS[name]), EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        text() + "Total,1251.25,1207,\n",
        text().replace("day\n", "day\n,-,-,\n"),
        "```\n" + text() + "```\n",
        text() + "\nSource: our own survey\n",
        text().replace("day\n", "day\n,EUR,pieces,\n"),
    ],
)
def test_totals_notes_and_units_are_left_out_with_a_warning(read, content):
    with pytest.warns(dk.DataWarning, match="left out"):
        pd.testing.assert_frame_equal(read(content), EXPECTED)


def test_without_a_header(read):
    found = read(text().split("\n", 1)[1])
    pd.testing.assert_frame_equal(
        found, EXPECTED.set_axis([f"column_{n}" for n in range(1, 5)], axis=1)
    )


def test_columns_of_spaces_and_repeated_names(read):
    assert read(" a  a\n 1   2\n30 4\n").to_dict("list") == {"a": [1, 30], "a_2": [2, 4]}


def test_the_row_names_of_r(read):
    assert read('"a" "b"\n"1" 5 6\n"2" 7 8\n')[["a", "b"]].values.tolist() == [[5, 6], [7, 8]]


def test_parquet(tmp_path):
    EXPECTED.to_parquet(tmp_path / "table")
    pd.testing.assert_frame_equal(dk.read_table(tmp_path / "table"), EXPECTED)


def test_a_spreadsheet_with_a_title_and_other_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Prices"],
        [],
        HEADER,
        *EXPECTED.astype(object).where(EXPECTED.notna(), None).values,
    ]:
        sheet.append([None, *row])
    book.save(path)
    pd.testing.assert_frame_equal(dk.read_table(path), EXPECTED)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(dk.InputError, match=r"'Data', 'Data Copy'.*--sheet"):
        dk.read_table(path)
    pd.testing.assert_frame_equal(dk.read_table(path, sheet="data"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message", "option", "value"),
    [
        (
            "a,d\n1,01/02/2024\n",
            r"'d', line 2.*--date-order",
            {"date_order": "dmy"},
            dt.datetime(2024, 2, 1),
        ),
        ("a;d\n1;1.234\n", r"'d', line 2.*--decimal", {"decimal": ","}, 1234),
        ("a\td\n1\t1,234\n", "--decimal", {"decimal": ","}, 1.234),
        ("a,2019,2020\nx,1,2\ny,3,4\n", "--header", {"header": True}, 2),
    ],
)
def test_real_doubt_names_the_flag_that_settles_it(read, content, message, option, value):
    with pytest.raises(dk.InputError, match=message):
        read(content)
    assert read(content, **option).iloc[0, -1] == value


def test_a_stray_cell_is_named(read):
    with pytest.warns(dk.DataWarning, match=r"'b', line 10: 'oops' is not a number"):
        found = read("a,b\n" + "".join(f"x,{n}\n" for n in range(8)) + "x,oops\n")
    assert found["b"].isna().tolist() == [False] * 8 + [True]


def test_words_that_only_look_missing(read):
    found = read("sign,region,extra\n+,EU,None\n-,NA,NA\n-,AS,Bar\n")
    assert found.values.tolist() == [["+", "EU", "None"], ["-", "NA", None], ["-", "AS", "Bar"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ("a,b\n1,2,5\n3,4,5\n", "Line 2 has 3 cells"),
        ('a,b\n1,"x\n2,y\n', "Line 2 opens a quote"),
        ("a,d\n1,25/01/2024\n2,01/25/2024\n", "date order"),
        (b"PK\x03\x04 not a book", "not a spreadsheet"),
        (b"PAR1 cut short", "not a Parquet"),
        (bytes(range(256)) * 3, "not text"),
        ("x," * 60_000, "limit of 50,000"),
    ],
    ids=range(10),
)
def test_errors_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(dk.InputError, match=f"table.csv: .*{message}"):
        read(content)


@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
def test_mutants_are_read_or_refused(read, rng, tmp_path):
    EXPECTED.to_parquet(tmp_path / "parquet")
    EXPECTED.to_excel(tmp_path / "book.xlsx")
    originals = [VARIANTS[name].encode() for name in ("european", "timestamps", "titles", "arff")]
    originals += [(tmp_path / name).read_bytes() for name in ("parquet", "book.xlsx")]
    outcomes = set()
    for number in range(300):
        content = bytearray(originals[number % len(originals)])
        for place in rng.integers(len(content), size=3):
            content[place : place + rng.integers(3)] = bytes(
                [rng.choice(list(b'",;\n\0\xff9 .-e'))]
            )
        try:
            outcomes.add(type(read(bytes(content))))
        except dk.InputError as error:
            outcomes.add(type(error))
    assert outcomes == {pd.DataFrame, dk.InputError}


@pytest.mark.parametrize(("limit", "message"), [("ROWS", "Rows"), ("COLUMNS", "Columns")])
def test_tables_past_a_limit_are_refused(read, monkeypatch, tmp_path, limit, message):
    EXPECTED.to_parquet(tmp_path / "parquet")
    monkeypatch.setattr(f"deepkernels.runtime.limits.{limit}", 3)
    for content in text(), (tmp_path / "parquet").read_bytes():
        with pytest.raises(dk.InputError, match=f"{message}: .* past the limit of 3"):
            read(content)


def test_a_text_that_would_not_fit_is_refused_before_parsing(read, monkeypatch):
    monkeypatch.setattr("deepkernels.runtime.memory.available", lambda: 10**7)
    monkeypatch.setattr(
        "deepkernels.table_io.grids._reader", lambda *_: pytest.fail("It was parsed.")
    )
    with pytest.raises(dk.InputError, match="Reading it"):
        read("1,2\n" * 100_000)
