import pandas as pd
import pytest

from deepkernels.runtime.files import replacing
from deepkernels.table_io.output import write_csv


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")

    def interrupted():
        with replacing(path) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    write_csv(pd.DataFrame({"=h": ["=1+1", "@x", "-a", "+", "-1.5", "ok"], "n": -1.0}), None)
    cells = [line.split(",") for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in cells] == ["'=h", "'=1+1", "'@x", "'-a", "+", "-1.5", "ok"]
    assert cells[1][1] == "-1"
