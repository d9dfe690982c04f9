import os
from pathlib import Path

import numpy as np
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPKERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DEEPKERNELS_MEMORY", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def real_data():
    if not os.environ.get("DEEPKERNELS_DATA"):
        pytest.skip("DEEPKERNELS_DATA does not name the folder of real data")
    return Path(os.environ["DEEPKERNELS_DATA"])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`, check its exit status, and return what it printed."""
    from deepkernels.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEEPKERNELS_DEBUG", "1")

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return command
