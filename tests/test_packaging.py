"""The package resolves on every platform, and works outside the checkout without its extras."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.version import Version
from samples import customers, stripes, write_folder

ROOT = Path(__file__).parent.parent
EXTRAS = set(
    tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
)
PLATFORMS = {
    "x86_64-manylinux_2_28": EXTRAS,
    "aarch64-manylinux_2_28": EXTRAS,
    "aarch64-apple-darwin": EXTRAS - {"cuda"},
    "x86_64-pc-windows-msvc": EXTRAS - {"cuda"},
}


@pytest.mark.slow
@pytest.mark.parametrize(("python", "pinned"), [("3.11", True), ("3.13", False)])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_extras_resolve_to_wheels_on_pypi_alone(platform, python, pinned):
    """What resolves all the extras together also resolves each combination of them."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--no-config"]
    command += ["--python-platform", platform, "--python-version", python, "--only-binary=:all:"]
    command += [f"--extra={extra}" for extra in PLATFORMS[platform]]
    command += ["--constraint=constraints.txt", "--group=dev"] if pinned else []
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0", "UV_NATIVE_TLS": "1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # A resolver can dodge a clash by going back to an old torch.
    torch = re.compile(r"^torch==(\S+)", re.MULTILINE)
    texts = result.stdout, (ROOT / "constraints.txt").read_text()
    found, tested = (Version(torch.search(text)[1]) for text in texts)
    assert found >= tested
    assert found.local is None


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses the layout of a POSIX environment")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_fits_and_predicts_in_a_clean_environment(tmp_path, source):
    def call(*command, check=True):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=check)

    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a clone")
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--no-compile", package)
    (installed,) = tmp_path.glob("env/lib/*/site-packages/deepkernels")
    for pattern in "py.typed", "*.pyi", "*.dk", "*.css":
        shipped = {path.name for path in installed.rglob(pattern)}
        assert shipped == {path.name for path in (ROOT / "src").rglob(pattern)}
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
