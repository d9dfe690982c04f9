"""The roles that columns get, and the features that they become."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import deepkernels as dk
from deepkernels.storage import migrations, objects
from deepkernels.storage.schema import Node
from deepkernels.table_io.reader import ReadOptions, read_raw
from deepkernels.tables.encoding import as_frame, fit_encoder
from deepkernels.tables.files import read_roles, read_target

pytestmark = pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")

COUNT = np.arange(1, 201)
NOISE = np.random.default_rng(0).normal(size=200)
SPARSE = np.random.default_rng(1).permutation(9000)[:200]


def fitted(X, **options):
    """Return the encoder, and the features of its training rows."""
    encoder, clean = fit_encoder(*as_frame(X), (), **options)
    return encoder, encoder.encode(clean)


def role(name, values, target=NOISE):
    X = pd.DataFrame({name: values, "other": NOISE[: len(values)]})
    return fitted(X, target=target[: len(values), None])[0].columns[0].role


@pytest.mark.parametrize(
    ("name", "values", "target", "expected"),
    [
        *[(name, SPARSE, NOISE, "number") for name in ("TOTAL_PAID", "ACID", "Mach number")],
        ("pipe ID", SPARSE, SPARSE + NOISE, "number"),
        ("pipe ID", NOISE, NOISE[::-1], "number"),
        ("atomic number", COUNT, np.sin(COUNT / 3), "number"),
        ("day", COUNT, (COUNT - 100) * NOISE, "number"),
        ("dose", COUNT[:30], NOISE, "number"),
        ("position", COUNT, NOISE, "identifier"),
        ("Id", COUNT, COUNT // 50, "identifier"),
        ("Case #", COUNT[:30], COUNT, "identifier"),
        ("customerId", SPARSE, NOISE, "identifier"),
        ("iccid", 8944_0000_0000_0000_000 + SPARSE, NOISE, "identifier"),
        ("route", 8944_0000_0000_0000_000 + COUNT % 3, NOISE, "category"),
        ("shop", [f"s{n}" for n in SPARSE % 140], NOISE, "category"),
        ("review", [f"I give it {n}" for n in COUNT], NOISE, "text"),
        ("review", [f"我给这家店打{n}分" for n in COUNT], NOISE, "text"),
        ("price", [Decimal(int(n)) / 8 for n in SPARSE], NOISE, "number"),
        ("month", pd.period_range("2000", periods=200, freq="Q"), NOISE, "date"),
        ("delay", pd.to_timedelta(COUNT, "ns"), NOISE, "time"),
        ("rate", COUNT * 0.7 / COUNT, NOISE, "constant"),
        ("rate", [0.3, float(np.float32(0.3))] * 100, NOISE, "constant"),
        ("balance", COUNT * 0.1 - COUNT / 10, NOISE, "constant"),
        ("latitude", 50 + 1e-6 * NOISE, NOISE, "number"),
        ("charge", 1e-19 * NOISE, NOISE, "number"),
    ],
)
def test_roles_are_guessed_from_the_values(name, values, target, expected):
    assert role(name, values, target) == expected


@pytest.mark.parametrize(
    ("spellings", "count"),
    [
        (["AA", "Aa", "aa"], 3),
        (["AABB", "AaBb", "aabb"], 3),
        (["1 mM", "1 MM"], 2),
        (["01", "1", "2"], 3),
        (["1", "1.0", "2"], 2),
        (["Gold", "gold", "GOLD ", "tin"], 2),
        (["No", "no", "YES", "yes", "TRUE"], 2),
        (["F", "M"] * 60 + ["m"], 2),
    ],
)
def test_spellings_are_folded_only_if_they_are_plainly_one_value(spellings, count):
    X = pd.DataFrame({"c": pd.Categorical(spellings * 2)})
    encoder, features = fitted(X)
    assert features.shape[1] == count
    np.testing.assert_array_equal(encoder.transform(X, ""), features)


def test_every_ignored_column_is_named_unless_the_user_chose_it():
    X = pd.DataFrame({"id": COUNT, "same": 1, "junk": [{}] * 200, "x": NOISE})
    with pytest.warns(dk.DataWarning) as caught:
        fitted(X, roles={"junk": "ignore"})
    assert [str(each.message).split("'")[1] for each in caught] == ["id", "same"]


def test_chosen_roles_override_guesses():
    X = pd.DataFrame({"id": COUNT, "zip": 2139 + COUNT % 2, "tag": "a", "day": 45000.0 + COUNT})
    roles = {"ID": "number", "zip": "category", "tag": "text", "day": "date"}
    encoder, features = fitted(X, roles=roles)
    assert [column.role for column in encoder.columns] == list(roles.values())
    new = X[:1].assign(zip="02140", day="2023-03-16")
    np.testing.assert_array_equal(encoder.transform(new, ""), features[:1])
    assert fitted(np.c_[COUNT % 3, NOISE], roles={0: "category"})[1].shape[1] == 4


@pytest.mark.parametrize(
    ("roles", "message"),
    [({"y": "number"}, "columns are 'x'"), ({"x": "size"}, "one of 'number'"), ("x", "a dict")],
)
def test_wrong_roles_are_refused(roles, message):
    with pytest.raises(dk.InputError, match=message):
        fitted(pd.DataFrame({"x": NOISE}), roles=roles)


def test_roles_and_labels_from_a_file(tmp_path):
    (tmp_path / "table").write_text("a=b,locus\n" + "1,AA\n2,Aa\n3,aa\n" * 2)
    table = read_raw(tmp_path / "table", ReadOptions())
    assert read_roles(table, ["A=B=Category"]) == {"a=b": "category"}
    assert read_target(table, "locus")[0].nunique() == 3


@pytest.mark.parametrize("count", [300, 1500])
def test_each_of_many_categories_has_features_of_its_own(count):
    _, features = fitted(pd.DataFrame({"shop": [f"s{n}" for n in range(count)] * 2}))
    assert features.shape[1] <= 500
    assert len({row.tobytes() for row in features}) == count


@pytest.mark.parametrize("numbers", [[45000, 45031], [20230315, 20230415]])
@pytest.mark.parametrize(
    "dates", [["15/03/2023", "15/04/2023"], pd.to_datetime(["2023-03-15", "2023-04-15"])]
)
def test_dates_are_read_as_the_numbers_that_stood_for_them(numbers, dates):
    encoder, features = fitted(pd.DataFrame({"day": numbers}))
    np.testing.assert_array_equal(encoder.transform(pd.DataFrame({"day": dates}), ""), features)


def test_the_century_comes_from_training_and_not_from_the_rows_that_are_sent():
    encoder, features = fitted(pd.DataFrame({"day": ["1925-03-25", "1931-03-25"]}))
    np.testing.assert_array_equal(
        encoder.transform(pd.DataFrame({"day": ["25.03.25"]}), ""), features[:1]
    )


def test_noise_is_removed_from_a_constant_that_is_kept_for_its_missing_values():
    _, features = fitted(pd.DataFrame({"rate": [0.1 + 0.2, 0.3, np.nan]}))
    np.testing.assert_array_equal(features, [[0.3, 0], [0.3, 0], [np.nan, 1]])


@pytest.mark.parametrize("labels", [[10, 20, 30], [0, 1, 2], [2, 0, 1], [400.5, 401.0, 401.5]])
def test_numbers_as_names_are_matched(rng, labels):
    X = pd.DataFrame(rng.normal(size=(5, 3)), columns=labels)
    encoder, features = fitted(X)
    for new in X[labels[::-1]], X[sorted(labels)], X.to_numpy():
        np.testing.assert_array_equal(encoder.transform(new, ""), features)


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_values_are_missing(dtype):
    masked = np.ma.masked_equal(np.array([[1, -9], [2, 5], [3, 6]], dtype), -9)
    for X in masked, list(masked):
        np.testing.assert_array_equal(fitted(X)[1], [[1, np.nan, 1], [2, 5, 0], [3, 6, 0]])


def test_a_block_of_columns_is_encoded_as_each_would_be_alone(rng):
    X = pd.DataFrame(rng.normal(size=(30, 6)), columns=list("abcdef")).mask(lambda X: X > 1.7)
    X = X.assign(
        b=list("xyz") * 10, d=1, e=pd.date_range("2020", periods=30), f=pd.array([1, None] * 15)
    )
    encoder, features = fitted(X)
    for place, name in enumerate(X):
        if name != "d":
            np.testing.assert_array_equal(
                features[:, encoder.sources() == place], fitted(X[[name]])[1]
            )


def test_an_encoder_is_stored_whole(tmp_path):
    X = pd.DataFrame(
        {"locus": ["AA", "Aa"] * 5, "mass": [f"{n} kg" for n in range(10)], "note": "a b"}
    )
    encoder, features = fitted(X, roles={"note": "text"})
    np.testing.assert_array_equal(
        objects.build(objects.describe(encoder)).transform(X, ""), features
    )


def test_columns_from_format_version_1_are_read_as_they_were():
    def column(name, kind, role, levels=()):
        form = Node("column_format", {"kind": kind, "convention": ""})
        fields = {"name": name, "format": form, "role": role, "levels": levels, "marks_gaps": False}
        return Node("column", fields)

    columns = [
        column("locus", "text", "category", ("aa", "bb")),
        column("lead", "number", "number"),
        column("born", "date", "date", ("week",)),
        column("remark", "text", "free text"),
    ]
    stored = Node("encoder", {"columns": columns, "is_named": True, "missing_values": ()})
    encoder = objects.build(migrations.upgraded(stored, 1))
    X = pd.DataFrame({"locus": ["Aa", "AA"], "lead": ["<2", "3"], "born": "02.01.59"})
    days = (np.datetime64("2059-01-02") - np.datetime64(0, "D")).astype(float)
    week = [np.sin(2 * np.pi * days / 7), np.cos(2 * np.pi * days / 7)]
    expected = [[1, 0, np.nan, days, *week], [1, 0, 3, days, *week]]
    np.testing.assert_allclose(encoder.transform(X, ""), expected, atol=1e-6)
