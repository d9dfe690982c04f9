"""The commands on public files, bytes untouched."""

import numpy as np
import pytest
from samples import write_folder

import deepkernels as dk
from deepkernels.tables.roles import IGNORED

pytestmark = pytest.mark.slow

# The file, its target, the columns to be ignored, and the least held-out score.
TABLES = [
    ("regression/concrete.csv", "strength", [], 0.9),
    ("tables/penguins_raw.csv", "Species", ["Sample Number", "Region", "Stage"], 0.95),
    ("tables/titanic.csv", "survived", ["ticket", "cabin"], 0.78),
    ("tables/credit-g.arff", "class", [], 0.72),
    ("tables/AmesHousing.txt", "SalePrice", ["Order", "PID"], 0.85),
    ("tables/student-mat.csv", "G3", [], 0.8),
    ("tables/bank.csv", "y", [], 0.88),
    ("tables/AirQualityUCI.csv", "C6H6(GT)", [], 0.99),
    ("tables/real_estate_valuation.xlsx", "Y house price of unit area", ["No"], 0.6),
    ("tables/BreastTissue.xls", "Class", ["Case #"], 0.6),
    ("tables/bike-sharing-daily.csv", "cnt", ["instant"], 0.99),
    ("tables/crx.data", "16", [], 0.83),
    ("tables/mpg.csv", "mpg", ["name"], 0.85),
]


@pytest.mark.parametrize(("name", "target", "ignored", "least"), TABLES, ids=[t[0] for t in TABLES])
def test_tables_need_only_their_target(run, real_data, name, target, ignored, least):
    summary = run("fit", real_data / name, "--target", target, "-o", "model").out
    model = dk.load("model")
    assert [c for c, role in model.column_roles_.items() if role in IGNORED] == ignored
    assert model.held_out_score_ > least
    predictions = run("predict", "model", real_data / name).out.splitlines()[1:]
    assert f"{len(predictions):,} rows" in summary


def test_a_folder_of_cifar_images(run, real_data, tmp_path):
    for name, file in ("train", "data_batch_1.bin"), ("test", "test_batch.bin"):
        records = np.fromfile(real_data / "images/cifar10" / file, np.uint8).reshape(-1, 3073)
        records = np.random.default_rng(0).permutation(records)[:200]
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        write_folder(tmp_path / name, images, records[:, 0], names="0123456789")
    run("fit", "train", "-o", "model")
    found = [line.split(",") for line in run("predict", "model", "test").out.splitlines()[1:]]
    assert np.mean([path.split("/")[1] == label for path, label, _ in found]) > 0.35
