"""What the cells of a column are read as."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from table_files import xlsx

import deepkernels as dk
from deepkernels.table_io.output import write_csv

NOW = dt.date.today().year


@pytest.fixture
def column(read):
    def read_column(cells, name="value", **options):
        return read(f"{name}\tother\n" + "".join(f"{c}\tx\n" for c in cells), **options)[name]

    return read_column


@pytest.mark.parametrize("mark", ".,")
def test_limits_among_numbers(column, mark):
    cells = [cell.replace(".", mark) for cell in ["<0.5", "0.75", "> 100", "≤2", "12.5", "<LOD"]]
    with pytest.warns(dk.DataWarning, match="half of x"):
        np.testing.assert_array_equal(column(cells), [0.25, 0.75, 100, 1, 12.5, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["<=50", ">50"],
        ["<1", "2", "3", ">3"] * 3,
        ["9007199254740993", "9007199254740992", "17"],
        ["1700000000000000001", "1700000000000000002"],
        ["10 mg", "20 mg"] * 5,
        [f"{n}B" for n in range(9)],
    ],
)
def test_bands_and_codes_stay_text(column, cells):
    assert column(cells).tolist() == cells


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,- €", "1.200,50 €"], [12, 1200.5]),
        (["$ -", "$ 3.5"], [0, 3.5]),
        (["1 200,5 kr", "kr 7"], [1200.5, 7]),
        (["▲500円", "20円"], [-500, 20]),
        (["1.5D+03", "2.5 x 10^-1"], [1500, 0.25]),
    ],
)
def test_local_spellings_of_numbers(column, cells, expected):
    assert column(cells).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1.5*", "2.5 ± 0.1"], "marks after its numbers"), (["$1.5", "2.5 €"], "not converted")],
)
def test_what_is_passed_over_in_numbers_is_reported(column, cells, message):
    with pytest.warns(dk.DataWarning, match=message):
        assert column(cells).tolist() == [1.5, 2.5]


def test_a_word_that_often_stands_among_measurements_is_missing(column):
    with pytest.warns(dk.DataWarning, match="9 rows: 'Undetermined'"):
        found = column([f"2{n}.5" for n in range(8)] + ["Undetermined"] * 9)
    assert found.isna().tolist() == [False] * 8 + [True] * 9


def test_a_unit_that_all_numbers_share(column):
    assert column([f"{n}.5 kg" for n in range(9)]).tolist() == [n + 0.5 for n in range(9)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01.02.23", "11.12.13"], ["2023-02-01", "2013-12-11"]),
        (
            ["2024-03-01 12:00:00+02", "2024-03-01 12:00:00.5-5"],
            ["2024-03-01T10", "2024-03-01T17:00:00.5"],
        ),
        (
            ["25/03/2024 09:00 +0530", "Fri, 1 Mar 2024 12:00:00 -0100"],
            ["2024-03-25T03:30", "2024-03-01T13"],
        ),
        (["9999-12-31", "1/13/1600"], ["9999-12-31", "1600-01-13"]),
        (["3. März 2024", "1er février 2024"], ["2024-03-03", "2024-02-01"]),
        (["5 de enero de 2024", "05DEC2023:14:30:00"], ["2024-01-05", "2023-12-05T14:30"]),
        (["2024年3月5日", "20240306T101500"], ["2024-03-05", "2024-03-06T10:15"]),
        (["2024-Q3", "Q1 2023", "2024-W10"], ["2024-07-01", "2023-01-01", "2024-03-04"]),
        (["Mar-24", "11/2023"], ["2024-03-01", "2023-11-01"]),
    ],
)
def test_dates(column, cells, expected):
    np.testing.assert_array_equal(column(cells), np.array(expected, "datetime64[us]"))


def test_dates_with_and_without_a_zone_are_reported(column):
    with pytest.warns(dk.DataWarning, match="with and without a zone"):
        assert column(["2024-03-01 12:00+02:00", "2024-03-01 12:00"]).dt.hour.tolist() == [10, 12]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", ["%d/%m/%y", "%d-%b-%y"])
@pytest.mark.parametrize(
    ("name", "years"),
    [("day", [-85, -60, -20]), ("day", [-30, 0, 4]), ("date of birth", [-95, -80])],
)
def test_two_digit_years(column, layout, name, years):
    dates = [dt.date(NOW + year, 3, 25) for year in years]
    assert column([date.strftime(layout) for date in dates], name).dt.date.tolist() == dates


def test_two_digit_years_far_ahead_are_reported(column):
    with pytest.warns(dk.DataWarning, match=f"up to {NOW + 20}"):
        column([f"25/03/{(NOW + 20) % 100:02}"])


def test_short_dates_with_the_year_first(column):
    days = pd.date_range("2024-03-01", periods=31)
    with pytest.warns(dk.DataWarning, match="year first"):
        assert column(days.strftime("%y/%m/%d")).tolist() == days.tolist()
    with pytest.warns(dk.DataWarning, match="year first"):
        assert column(["24/03/01"], date_order="ymd").tolist() == [days[0]]


def test_days_and_months_that_a_spreadsheet_swapped_are_reported(read):
    days = [dt.datetime(2024, day, 3) for day in range(1, 13)] + ["13/03/2024", "14/03/2024"]
    with pytest.warns(dk.DataWarning, match="swaps day and month"):
        read(xlsx(pd.DataFrame({"day": days, "n": 1})))


def test_times_and_durations(column):
    assert column(["18.00.00", "10.11.12"]).dt.seconds.tolist() == [64800, 36672]
    found = column(["36:30:00", "2 days 01:00:00", "1:30 pm"]) / pd.Timedelta(hours=1)
    assert found.tolist() == [36.5, 49, 13.5]


@pytest.mark.parametrize(
    ("usual", "rare", "expected"),
    [("7", "1,5", 1.5), ("01/02/2024", "01/13/2024", pd.Timestamp("2024-01-13"))],
)
def test_one_cell_in_a_long_column_settles_its_convention(
    column, monkeypatch, usual, rare, expected
):
    monkeypatch.setattr("deepkernels.table_io.columns._SAMPLE", 300)
    assert column([usual] * 3000 + [rare]).iloc[-1] == expected


def test_control_characters_are_spelled_out_in_results(capsys):
    write_csv(pd.DataFrame({"\x1b]0;a\a": ["\x1b[2J", "b\rc\x9b\u202e", "é\u00a0\u200d"]}), None)
    assert capsys.readouterr().out.splitlines() == [
        r"\x1b]0;a\x07",
        r"\x1b[2J",
        r"b\rc\x9b\u202e",
        "é\u00a0\u200d",
    ]
