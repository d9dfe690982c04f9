import errno
import subprocess
import sys

import pandas as pd
import pytest

from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import check_writable, replacing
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


def test_the_next_run_clears_a_killed_jobs_draft_but_not_a_running_ones(tmp_path):
    script = """
import os, sys
from deepkernels.runtime.files import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    os._exit(1)
"""
    with replacing(tmp_path / "slow") as running:
        running.write_text("slow")
        for _ in range(2):
            subprocess.run([sys.executable, "-c", script, tmp_path / "killed"], check=False)
            assert len(list(tmp_path.iterdir())) == 2
    assert (tmp_path / "slow").read_text() == "slow"


def test_a_full_disk_is_reported_with_the_files_name(tmp_path):
    with pytest.raises(OSError, match=r"No space.*result\.csv"), replacing(tmp_path / "result.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_no_image_of_an_input_folder_is_replaced(tmp_path):
    (tmp_path / "photos/cat").mkdir(parents=True)
    for name in "photos/cat/a.JPG", "photos/model.dk", "other.png":
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to(tmp_path / "photos/cat/a.JPG")
    for name in "photos/cat/a.JPG", "link":
        with pytest.raises(InputError, match="also an input"):
            check_writable(tmp_path / name, tmp_path / "photos")
    for name in "photos/model.dk", "photos/new.png", "other.png":
        check_writable(tmp_path / name, tmp_path / "photos")
