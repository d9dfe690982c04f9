import io

import numpy as np
import pandas as pd
from samples import customers


def frame(printed):
    return pd.read_csv(io.StringIO(printed.out))


def test_from_the_file_to_the_report(run, tmp_path):
    table = customers(50).rename(columns={"age": "base", "active": "=1+1"}).drop(columns="spend")
    richest = table["income"].argmax()
    table.loc[richest, "plan"], table.loc[0, "plan"] = "basic", None
    table.to_csv("train.csv", index=False)
    table[:4].to_csv("new.csv", index=False)
    printed = run("fit", "train.csv", "-o", "model", "--search", "fast", "--report", "r.html")
    assert "1 row without a target" in printed.err
    assert "1 row without a target" in (tmp_path / "r.html").read_text(encoding="utf-8")

    found = frame(run("audit", "model"))
    assert found["label"].tolist() == table["plan"][found["line"] - 2].tolist()
    assert richest + 2 in found["line"][:3].tolist()

    why = frame(run("explain", "model", "new.csv", "--id", "income", "--class", "gold"))
    columns = ["base", "income", "column base", "region", "joined", "'=1+1"]
    predicted = frame(run("predict", "model", "new.csv", "--probabilities"))
    np.testing.assert_allclose(why[columns].sum(axis=1), predicted["probability Gold"], atol=1e-5)
    np.testing.assert_allclose(why["input income"], table["income"][:4])
    assert why["neighbour 1 label"].tolist() == table["plan"][why["neighbour 1 line"] - 2].tolist()

    for arguments, message in [
        ("explain model new.csv --class silver", "no class 'silver'"),
        ("explain model new.csv --heat-maps maps", "is for images"),
        ("audit model -o model", "also an input"),
        ("fit train.csv -o same --report same", "both the model and the report"),
    ]:
        assert message in run(*arguments.split(), status=2).err
