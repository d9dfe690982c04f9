import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from sklearn.base import clone

import deepkernels as dk
from deepkernels.stores.cluster import compute_tiles
from deepkernels.stores.tiles import Job

KERNEL = dk.DenseKernel(2)


@pytest.fixture
def X(rng):
    return rng.normal(size=(101, 3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gram.zarr"


def tile_files(path):
    return sorted(file for file in Path(path).glob("c/*/*") if file.name.isdigit())


def test_zarr_reads_the_whole_matrix(X, path, tmp_path):
    dk.store_gram(KERNEL, X, path=path)
    np.testing.assert_allclose(zarr.open_array(path)[:], KERNEL(X))
    assert zarr.open_array(path).attrs["deepkernels"]["kernel"]["fields"]["depth"] == 2
    np.testing.assert_allclose(
        dk.store_gram(KERNEL, X, X[:40], path=tmp_path / "cross")[:], KERNEL(X, X[:40])
    )


def test_a_rerun_computes_only_missing_and_damaged_tiles(X, path, monkeypatch):
    dk.store_gram(KERNEL, X, path=path)
    (path / "c/0/0").unlink()
    (path / "c/2/1").write_bytes((path / "c/2/1").read_bytes()[:1000])
    (path / "c/0/3").write_bytes(b"\1" + (path / "c/0/3").read_bytes()[1:-1] + b"\1")
    (path / "c/3/3").write_bytes(b"")
    computed, compute = [], Job.compute
    monkeypatch.setattr(
        Job, "compute", lambda job, tile: computed.append(tile) or compute(job, tile)
    )
    np.testing.assert_allclose(
        dk.store_gram(clone(KERNEL).set_params(n_jobs=1), X, path=path)[:], KERNEL(X)
    )
    assert [(rows.start // 32, columns.start // 32) for rows, columns in computed] == [
        (0, 0),
        (0, 3),
        (1, 2),
        (3, 3),
    ]


def test_a_store_of_something_else_is_refused_and_kept(X, path, tmp_path):
    dk.store_gram(KERNEL, X, path=path)
    for arguments, message in [
        ((dk.DenseKernel(3), X), "another kernel"),
        ((KERNEL, X[::-1]), "other data"),
        ((KERNEL, X, X + 1), "other data"),
    ]:
        with pytest.raises(dk.InputError, match=message):
            dk.store_gram(*arguments, path=path)
    with pytest.raises(dk.InputError, match="not a Gram store"):
        dk.store_gram(KERNEL, X, path=tmp_path)
    np.testing.assert_allclose(zarr.open_array(path)[:], KERNEL(X))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("solver", "budget"), [("ridge", "1GB"), ("ridge", "100KB"), ("svm", "1GB")]
)
def test_estimators_fit_from_a_store(X, path, monkeypatch, solver, budget):
    monkeypatch.setenv("DEEPKERNELS_MEMORY", budget)
    X[1], model = X[0], dk.KernelRegressor(KERNEL, solver)
    expected = model.fit(X, X[:, 0]).predict(X + 0.1)
    for gram in dk.store_gram(KERNEL, X, path=path), path:
        np.testing.assert_allclose(
            model.fit(X, X[:, 0], gram=gram).predict(X + 0.1), expected, atol=1e-4
        )
    with pytest.raises(dk.InputError, match="other data"):
        model.fit(X + 1, X[:, 0], gram=path)
    (path / "c/1/1").unlink()
    with pytest.raises(dk.InputError, match="unfinished"):
        model.fit(X, X[:, 0], gram=path)


def test_a_version_1_store_still_opens(tmp_path):
    store = shutil.copytree(
        Path(__file__).parent.parent / "fixtures/v1/gram.zarr", tmp_path / "gram"
    )
    images = np.arange(3 * 4 * 4).reshape(3, 4, 4) % 7
    kernel = dk.ConvKernel(dk.architectures.myrtle(5))
    before = zarr.open_array(store)[:]
    np.testing.assert_allclose(before, kernel(images), 1e-5)
    np.testing.assert_array_equal(dk.store_gram(kernel, images, path=store)[:], before)
    assert (
        dk.KernelClassifier(kernel).fit(images, [0, 1, 2], gram=store).score(images, [0, 1, 2]) == 1
    )


@pytest.mark.slow
class TestOnACluster:
    kernel = dk.ConvKernel(dk.architectures.cntk(4))
    images = np.random.default_rng(0).normal(size=(192, 16, 16, 1))

    @pytest.fixture(scope="class")
    @classmethod
    def expected(cls):
        return cls.kernel(cls.images)

    @pytest.fixture
    def client(self):
        settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with (
            LocalCluster(host="127.0.0.1", scheduler_port=0, **settings) as cluster,
            Client(cluster) as client,
        ):
            yield client

    @staticmethod
    def wait_for_tiles(path):
        deadline = time.monotonic() + 120
        while len(tile_files(path)) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def test_with_a_worker_killed_midway(self, client, expected, path):
        victim, written_by_then = next(iter(client.run(os.getpid).values())), []

        def kill():
            self.wait_for_tiles(path)
            os.kill(victim, signal.SIGKILL)
            written_by_then.append(len(tile_files(path)))

        threading.Thread(target=kill).start()
        found = dk.store_gram(self.kernel, self.images, path=path, client=client)
        assert written_by_then[0] < 36
        np.testing.assert_allclose(found[:], expected, 1e-5)

    def test_the_tiles_in_flight_follow_a_cluster_that_grows(self, client, X, monkeypatch):
        submitted, submit, threads = [], client.submit, {"worker": 2}
        monkeypatch.setattr(client, "nthreads", lambda: threads)
        monkeypatch.setattr(
            client, "submit", lambda *a, **k: submitted.append(a) or submit(*a, **k)
        )
        job, tile = Job(KERNEL, X, X), (slice(0, 2), slice(0, 2))
        with closing(compute_tiles(job, [tile] * 500, client)) as finished:
            next(finished)
            assert len(submitted) == 65
            threads["another"] = 48
            next(finished)
            assert len(submitted) == 2 + 4 * 50

    def test_with_the_driver_killed_and_rerun(self, client, expected, path, tmp_path):
        np.save(tmp_path / "images.npy", self.images)
        command = [
            sys.executable,
            "-m",
            "deepkernels",
            "kernel",
            tmp_path / "images.npy",
            "-o",
            path,
        ]
        command += ["--architecture", "cntk4", "--scheduler", client.scheduler.address]
        with subprocess.Popen(command) as driver:
            self.wait_for_tiles(path)
            driver.kill()
        assert np.isnan(zarr.open_array(path)[:]).any()
        rerun = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "of 21 tiles" in rerun.stderr
        assert "21 of 21" not in rerun.stderr
        np.testing.assert_allclose(zarr.open_array(path)[:], expected, 1e-5)
