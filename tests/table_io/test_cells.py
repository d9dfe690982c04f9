"""What the cells of a column are read as."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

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
