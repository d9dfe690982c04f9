"""The compiled CPU loops: their formulas, their progress, their interruption and their cache."""

import importlib.util
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import deepkernels as dk
from deepkernels.kernels import cpu, formulas, jit
from deepkernels.kernels.engine import Request
from deepkernels.kernels.simd import LANES, one_above
from deepkernels.stores import tiles


@pytest.mark.parametrize(
    ("constants", "tolerance"), [(formulas.SINGLE, 6e-7), (formulas.DOUBLE, 1e-13)]
)
def test_the_relu_formula_holds_on_the_whole_range(constants, tolerance):
    snap, activate = formulas.activation_formulas(lambda function: function, one_above)
    cosines = np.linspace(-1, 1, 401)
    snapped = [np.float64(snap(formulas.RELU, cosine, constants)) for cosine in cosines]
    found = np.transpose([activate(formulas.RELU, cosine, 0, constants) for cosine in snapped])
    slopes = 1 - np.arccos(cosines) / np.pi
    expected = cosines * slopes + np.sqrt(1 - cosines**2) / np.pi, slopes
    np.testing.assert_allclose(found / np.pi, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("architecture", [dk.architectures.cntk(2), dk.architectures.myrtle(5)])
def test_a_long_pair_reports_progress_in_steps_and_keeps_its_value(rng, architecture, monkeypatch):
    X = rng.normal(size=(2, 8, 8, 3))
    request = Request(architecture, (len(architecture.layers),), X.shape[1:], 0, "float32", True, 1)

    def run():
        engine, own_steps, steps = cpu.CpuEngine(request), [], []
        block = engine.prepare(X, own_steps.append)
        return block.own, engine.compare(block, block, steps.append), own_steps, steps

    *whole, _, few_steps = run()
    monkeypatch.setattr(cpu, "_ENTRIES_IN_A_CALL", 1000)
    *in_parts, own_steps, steps = run()
    for found, expected in zip(in_parts, whole, strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose([sum(own_steps), sum(steps), sum(few_steps)], [2, 3, 3])
    assert max(own_steps + steps) < 0.5  # No step is as long as half a pair.


@pytest.fixture
def _interruptible():
    """A process that was started in the background ignores Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.usefixtures("_interruptible")
def test_ctrl_c_stops_the_compiled_loop_midway(monkeypatch):
    kernel = dk.ConvKernel(dk.architectures.cntk(30), n_jobs=1)
    images = np.ones((1, 96, 96))
    original, sums = cpu.run_bands, []

    def interrupted(*arguments):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        original(*arguments)
        sums.append(arguments[-2][0, 0, 0])

    kernel(images[:, :4, :4])
    monkeypatch.setattr(cpu, "run_bands", interrupted)
    monkeypatch.setattr(cpu, "_ENTRIES_IN_A_CALL", 10**12)
    with pytest.raises(KeyboardInterrupt):
        kernel(images)
    assert sums[0] < 0.5 * 96**4  # A whole run sums 96^4 entries that are each near one.


def test_a_store_resumes_with_another_vector_width(rng, tmp_path, monkeypatch):
    X, kernel = rng.normal(size=(50, 3, 3)), dk.ConvKernel(dk.architectures.cntk(1))
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(tiles.Job, "tile_side", lambda _: 2 * LANES + 4)
        dk.store_gram(kernel, X, path=tmp_path / "gram")
    shutil.rmtree(tmp_path / "gram/c/1")
    np.testing.assert_allclose(dk.store_gram(kernel, X, path=tmp_path / "gram")[:], kernel(X), 1e-6)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A folder laid out like the package, where a compiled function uses another file's number."""
    folder = tmp_path / "deepkernels/kernels"
    folder.mkdir(parents=True)
    (folder / "user.py").write_text(
        "from deepkernels.kernels.jit import compiled\n"
        "from deepkernels.kernels.constant import STEP\n"
        "@compiled\n"
        "def add(number):\n"
        "    return number + STEP\n"
    )
    (folder / "constant.py").write_text("STEP = 1\n")
    monkeypatch.setattr(jit, "_ROOT", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run_afresh():
        """Return the function's result and whether its code came from the cache."""
        jit._sources_digest.cache_clear()
        for name in "constant", "user":
            spec = importlib.util.spec_from_file_location(
                f"deepkernels.kernels.{name}", folder / f"{name}.py"
            )
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
        run_afresh.cache = Path(module.add.stats.cache_path)
        return module.add(1), bool(module.add.stats.cache_hits)

    assert [run_afresh(), run_afresh()] == [(2, False), (2, True)]
    return folder, run_afresh


def test_the_cache_follows_imported_files(package):
    folder, run_afresh = package
    (folder / "constant.py").write_text("STEP = 2\n")
    assert run_afresh() == (3, False)


def flip_a_bit(content):
    at = len(content) // 8  # The machine code comes first.
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:-9]),
        ("nbc", lambda content: content[: len(content) // 2]),
        ("nbc", flip_a_bit),
    ],
)
def test_a_damaged_cache_is_rebuilt(package, suffix, damage):
    _, run_afresh = package
    (file,) = run_afresh.cache.glob(f"user.*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [run_afresh(), run_afresh()] == [(2, False), (2, True)]
