"""A table gives the same frame however it was saved."""

import datetime as dt
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import deepkernels as dk
from deepkernels.table_io.reader import ReadOptions, read_raw
from deepkernels.tables.encoding import fit_encoder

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
    "group headings": "Place,Amounts,,When\n" + text(),
    "end mark of DOS": text() + "\x1a",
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
    "money": text(price=["$1,234.50", "($0.25)", "", "17 $"]),
    "percent": text(price=["123450%", "-25 %", "", "1700%"]),
    "full width": text(price=["\uff11\uff12\uff134\uff0e5", "\uff0d0.25", "", "17"]),
    "stray nul": text().replace("Köln", "Kö\0ln"),
    "exponents": text(price=["1.2345E+03", "-2.5e-1", "", "+17"]),
    "protected": text(count=['="3"', "", "'1200", "004"]),
    **{
        f"missing as {mark}": text(price=["1234.5", "-0.25", mark, "17"])
        for mark in ["NA", "?", "-", "#N/A", "None", "null"]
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


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "25°C"),
        ("cp1252", "£ notes"),
        ("cp1251", "Новосибирск"),
        ("cp932", "東京タワー"),
        ("gb18030", "北京市价格"),
        ("euc_kr", "서울특별시"),
        ("utf-8", "\x1b[1mbold"),
    ],
)
def test_an_encoding_is_found_and_named_unless_it_is_unicode(tmp_path, encoding, word):
    (tmp_path / "table").write_bytes(("place,n\n" + f"{word},1\nother,2\n" * 3).encode(encoding))
    table = read_raw(tmp_path / "table", ReadOptions())
    assert table.cells.iloc[0, 0] == word
    assert table.encoding == encoding.replace("utf-8", "")


@pytest.mark.parametrize("corner", ["", "sample"])
@pytest.mark.parametrize("axis", [np.arange(400, 412, 2), 1e7 / np.arange(1000, 1012)])
def test_a_header_of_numbers_along_an_axis(read, rng, corner, axis):
    spectra = pd.DataFrame(rng.random((8, len(axis))).cumsum(axis=1), columns=axis.round(1))
    found = read(spectra.rename_axis(corner).to_csv(index=bool(corner)))
    assert (len(found), float(found.columns[-1])) == (8, spectra.columns[-1])
    assert len(read(spectra.to_csv(index=False, header=False))) == 8


@pytest.mark.parametrize("label", ["Subtotal,", "{} total,", "{},Total", "Sum of {},"])
def test_subtotals_are_left_out(read, label):
    blocks = (
        f"{site},a,1.5,10\n{site},b,2,30\n{site},c,{n},5\n{label.format(site)},{3.5 + n},45\n"
        for n, site in enumerate(["east", "west"])
    )
    with pytest.warns(dk.DataWarning, match="left out"):
        found = read("site,plot,x,y\n" + "".join(blocks) + "Grand total,,8,90\n")
    assert found["y"].tolist() == [10, 30, 5] * 2


@pytest.mark.filterwarnings("error")
def test_a_category_that_sounds_like_a_total_is_data(read, rng):
    table = pd.DataFrame(rng.integers(1, 6, (60, 2)), columns=["x", "y"])
    table.insert(0, "grade", rng.choice(["Poor", "Average", "Total"], 60))
    assert len(read(table.to_csv(index=False))) == 60


def test_a_row_without_values_keeps_its_place_for_a_model(read):
    model = SimpleNamespace(encoder_=fit_encoder(read("a,b\n1,3\n2,1\n"), True, ())[0])
    with pytest.warns(dk.DataWarning, match="keep their place among the rows: 2, 5"):
        found = read("a,b\n,\n1,2\n\n,\n3,4\n,\n,\n", like=model)
    np.testing.assert_array_equal(found["a"], [np.nan, 1, np.nan, 3])
    with pytest.warns(dk.DataWarning):
        assert len(read("a,b\n1,2\n,\n", like=model)) == 2


@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
@pytest.mark.parametrize(
    "line",
    ["", ",,", "a,b,c", "1,2", "1,2,3,4", '1,"2\n2",3', '1, "2,2",3', '1,2,"3', "Total,x,y"],
)
@pytest.mark.parametrize("place", [8, 12])
def test_lines_read_in_bulk_are_those_read_one_by_one(tmp_path, monkeypatch, line, place):
    lines = ["a,b,c", *(f'{n},"x,""{n}""", {n}.5' for n in range(11))]
    (tmp_path / "table").write_text("\n".join([*lines[:place], line, *lines[place:]]))

    def outcome():
        try:
            cells = read_raw(tmp_path / "table", ReadOptions()).cells
        except dk.InputError as error:
            return str(error)
        return cells.astype(object).map(str.strip).to_dict()

    one_by_one = outcome()
    monkeypatch.setattr("deepkernels.table_io.grids._LINES_BEFORE_BULK", 4)
    assert outcome() == one_by_one
