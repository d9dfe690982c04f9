import io

import numpy as np
import pandas as pd
import pytest
import zarr
from samples import customers, stripes, tiny_backbone, write_folder

import deepkernels as dk

TABLE = customers(50)


def rows(printed):
    return pd.read_csv(io.StringIO(printed.out), dtype=str, keep_default_na=False)


def scores(printed):
    return {
        name.strip(): float(value)
        for name, value in (line.rsplit(" ", 1) for line in printed.out.splitlines())
    }


@pytest.fixture
def table(tmp_path):
    TABLE.to_csv(tmp_path / "train.csv", index=False)
    return "train.csv"


def test_the_demo_scores_both_models(run):
    lines = [line for line in run("demo").out.splitlines() if "Test accuracy" in line]
    assert [float(line.split()[-1]) > 0.95 for line in lines] == [True, True]


def test_classification_from_fit_to_evaluate(run, table):
    summary = run("fit", table, "--target", "PLAN ", "--drop", "spend", "-o", "model").out
    assert all(
        text in summary
        for text in ("50 rows of 6", "classification", "'customer id' (identifier)", "accuracy")
    )
    found = rows(run("predict", "model", table, "--id", "customer id", "--probabilities"))
    assert list(found) == ["customer id", "prediction", "probability Gold", "probability basic"]
    assert found["customer id"].tolist() == TABLE["customer id"].astype(str).tolist()
    assert (
        scores(run("evaluate", "model", table))["accuracy"]
        == np.mean(found["prediction"] == TABLE["plan"])
        > 0.9
    )


def test_regression_from_fit_to_evaluate(run, table):
    assert "regression" in run("fit", table, "--target", "spend", "-o", "model").out
    assert run("predict", "model", table, "--coverage", 0.9, "-o", "out.csv").out == ""
    found = pd.read_csv("out.csv")
    assert found["prediction"].between(found["lower"], found["upper"], "neither").all()
    assert scores(run("evaluate", "model", table))["R^2"] > 0.9
    np.testing.assert_allclose(dk.load("model").predict(dk.read_table(table)), found["prediction"])


def test_what_fit_learned_governs_predict(run):
    TABLE.to_csv("train.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    run("fit", "train.csv", "--target", "spend", "-o", "model")
    row = TABLE[:1].assign(joined=pd.Timestamp("2022-02-01"), income=1234.0)
    expected = dk.load("model").predict(row)[0]
    doubtful = (
        row.assign(joined="01/02/2022", income="1.234").drop(columns="spend").astype({"age": int})
    )
    for header in True, False:
        doubtful.to_csv("new.csv", index=False, sep=";", header=header)
        assert float(rows(run("predict", "model", "new.csv"))["prediction"][0]) == pytest.approx(
            expected
        )
    doubtful.assign(joined="02/25/2022").to_csv("new.csv", index=False)
    assert "--date-order" in run("predict", "model", "new.csv", status=2).err


@pytest.mark.parametrize("labels", [("007", "010"), ("TRUE", "FALSE"), ("+", "-"), ("1.0", "2.5")])
def test_labels_keep_their_spelling_and_rows_without_one_are_counted(run, labels):
    y = np.where(TABLE["plan"] == "Gold", *labels)
    TABLE.assign(plan=["", "?", *y[2:]]).to_csv("train.csv", index=False)
    assert "2 rows without a target" in run("fit", "train.csv", "-o", "model").err
    found = rows(run("predict", "model", "train.csv"))["prediction"]
    assert (len(found), set(found)) == (50, set(labels))


def test_labels_in_stray_case_are_one_class_unless_asked(run):
    TABLE.assign(plan=["GOLD ", *TABLE["plan"][1:]]).to_csv("train.csv", index=False)
    assert "2 classes" in run("fit", "train.csv", "-o", "model").out
    assert "3 classes" in run("fit", "train.csv", "-o", "model", "--keep-case").out


def test_the_task_can_be_overridden(run):
    TABLE.assign(plan=np.arange(50) % 3).to_csv("train.csv", index=False)
    assert "classification of" in run("fit", "train.csv", "-o", "model").out
    assert "regression of" in run("fit", "train.csv", "-o", "model", "--task", "regression").out


def test_a_model_fitted_on_an_array_reads_files_by_position(run, rng):
    X = rng.normal(size=(30, 2))
    dk.save(model := dk.NTKRegressor().fit(X, X[:, 0] ** 2), "model")
    pd.DataFrame(X, columns=["a", "b"]).to_csv("new.csv", index=False)
    np.testing.assert_allclose(
        rows(run("predict", "model", "new.csv"))["prediction"].astype(float),
        model.predict(X),
        atol=1e-8,
    )


def test_a_folder_of_images(run, tmp_path):
    paths = write_folder(tmp_path / "photos", *stripes(), names=("quer", "längs"))
    paths[0].write_text("broken")
    fitted = run("fit", "photos", "-o", "model")
    assert "23 images with 2 classes" in fitted.out
    assert "000.png" in fitted.err
    found = rows(run("predict", "model", "photos")).set_index("path")
    assert found.loc["photos/längs/001.png"].tolist() == ["längs", ""]
    assert "not an image" in found.loc["photos/quer/000.png", "error"]
    assert rows(run("predict", "model", paths[2]))["prediction"].tolist() == ["quer"]
    assert rows(run("predict", "model", paths[0], "--probabilities"))["prediction"].tolist() == [""]
    assert scores(run("evaluate", "model", "photos"))["accuracy"] == 1


@pytest.mark.parametrize("layout", ["lists", "columns", "rows"])
def test_several_labels_from_a_table_of_paths(run, tmp_path, layout):
    images, down = stripes(32)
    red = np.arange(32) % 4 // 2
    images[red == 1, ..., 1:] //= 3
    files = [path.relative_to(tmp_path) for path in write_folder(tmp_path, images, down)]
    flags = pd.DataFrame({"file": files, "down": down, "red": red})
    lists = [[name for name in ("down", "red") if row[name]] for _, row in flags.iterrows()]
    tables = {
        "columns": flags,
        "lists": flags[["file"]].assign(tags=["; ".join(names) for names in lists]),
        "rows": flags[["file"]].assign(tag=lists).explode("tag"),
    }
    tables[layout].to_csv("labels.csv", index=False)
    backbone = ["--backbone", tiny_backbone(tmp_path / "net"), "--layer", "conv2"] * (
        layout == "lists"
    )
    assert "32 images with 2 labels" in run("fit", "labels.csv", "-o", "model", *backbone).out
    assert rows(run("predict", "model", files[3]))["prediction"][0] == "down;red"
    assert scores(run("evaluate", "model", "labels.csv"))["mean average precision"] > 0.95


def test_compare_by_time_with_a_report(run, table, tmp_path):
    printed = run(
        "compare",
        table,
        "--target",
        "spend",
        "--folds",
        2,
        "--order-by",
        "joined",
        "--report",
        "r.html",
    )
    assert "Gradient boosting" in printed.out
    assert "spend in train.csv" in (tmp_path / "r.html").read_text()


def test_kernel_of_tables_folders_and_arrays(run, table, tmp_path):
    images, labels = stripes(5, 7)
    write_folder(tmp_path / "photos", images, 0 * labels)
    run("kernel", "photos", "-o", "a.zarr", "--architecture", "cntk2")
    np.testing.assert_allclose(
        zarr.open_array("a.zarr")[:], dk.ConvKernel(dk.architectures.cntk(2))(images / 255), 1e-5
    )
    numbers = TABLE[["customer id", "income"]]
    numbers.to_csv("numbers.csv", index=False)
    numbers[["income", "customer id"]][:3].to_csv("few.csv", index=False)
    run("kernel", "numbers.csv", "--against", "few.csv", "-o", "b.zarr", "--kind", "nngp")
    np.testing.assert_allclose(
        zarr.open_array("b.zarr")[:], dk.DenseKernel(kind="nngp")(numbers, numbers[:3])
    )
    np.save("rows.npy", numbers)
    assert "50 x 50" in run("kernel", "rows.npy", "-o", "c.zarr").out
    assert "encoded" in run("kernel", table, "-o", "d.zarr").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv -o new", "absent.csv does not exist"),
        ("fit train.csv --target spent -o new", "Did you mean 'spend'?"),
        ("fit train.csv --task regression -o new", "'plan', line 2"),
        ("fit train.csv --target joined -o new", "holds a date"),
        ("fit train.csv --method ckn -o new", "--method does not apply"),
        ("fit train.csv --scoring f2 -o new", "scoring must be one of"),
        ("fit train.csv -o train.csv", "also an input"),
        ("fit train.csv -o nowhere/new", "nowhere does not exist"),
        ("fit empty -o new", "holds no images"),
        ("predict train.csv train.csv", "not a deepkernels file"),
        ("predict model empty", "fitted on a table"),
        ("predict model other.csv", "needs: 'income'"),
        ("predict model train.csv --coverage 0.9", "for regression"),
        ("predict model train.csv -o new.xlsx", "written as CSV"),
        ("evaluate model train.csv --target nope", "no column 'nope'"),
        ("compare train.csv --folds 1", "folds must be"),
        ("kernel train.csv -o new --architecture resnet", "like dense3"),
    ],
)
def test_a_mistake_gets_one_message(run, table, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    TABLE.drop(columns="income").to_csv("other.csv", index=False)
    if " model " in arguments:
        run("fit", table, "-o", "model")
    printed = run(*arguments.split(), status=2)
    assert message in printed.err.splitlines()[-1]
    assert printed.out == ""
    assert not (tmp_path / "new").exists()
