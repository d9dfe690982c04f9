"""The built package, with only its core dependencies, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import customers, stripes, write_folder

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses the layout of a POSIX environment")
def test_a_wheel_fits_and_predicts_in_a_clean_environment(tmp_path):
    def call(*command, check=True):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=check)

    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert list(tmp_path.glob("env/lib/*/site-packages/deepkernels/py.typed"))
    assert list(tmp_path.glob("env/lib/*/site-packages/deepkernels/super_resolution/t91.dk"))
    customers().to_csv(tmp_path / "table.csv", index=False)
    write_folder(tmp_path / "photos", *stripes())
    for data, count in ("table.csv", 60), ("photos", 24):
        call("env/bin/deepkernels", "fit", data, "-o", "model")
        assert (
            len(call("env/bin/deepkernels", "predict", "model", data).stdout.splitlines())
            == count + 1
        )
    for arguments, extra in [
        ("fit photos --method ckn -o other", "[vision]"),
        ("index photos -o index", "[vision]"),
        ("search model photos/down/001.png", "[vision]"),
        ("upscale photos/down/001.png -o big.png", "[vision]"),
        ("train-upscaler photos -o upscaler", "[vision]"),
        ("compare table.csv --report page.html", "[plot]"),
        ("kernel table.csv -o gram.zarr", "[cluster]"),
    ]:
        refusal = call("env/bin/deepkernels", *arguments.split(), check=False)
        assert refusal.returncode == 2
        assert extra in refusal.stderr
