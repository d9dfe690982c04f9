"""The CUDA path without a GPU: its logic on Numba's simulator, and its compilation to PTX."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from reference import relative_error

import deepkernels as dk
from deepkernels.kernels.cpu import CpuEngine

cuda = pytest.importorskip("numba.cuda")
pytest.importorskip("numba_cuda")

SETUP = """
import numpy as np, deepkernels as dk
from reference import NEURAL_TANGENTS, architecture_of, conv, relative_error
"""


def simulate(script):
    """The simulator must be chosen before Numba is imported, hence a new process."""
    paths = [str(Path(__file__).parent.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    variables = {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    printed = subprocess.check_output(
        [sys.executable, "-c", SETUP + script], env=os.environ | variables
    )
    return [float(word) for word in printed.split()]


@pytest.mark.slow
def test_the_simulator_matches_neural_tangents():
    errors = simulate("""
for case in (NEURAL_TANGENTS["conv"][index] for index in (0, 2, 3, 6, 7, 8, 10)):
    kernel = dk.ConvKernel(architecture_of(case), frozen=case["frozen"], device="cuda")
    print(relative_error(kernel(case["X"][:1], case["Y"]), case["ntk"][:1]))
""")
    assert len(errors) == 7
    assert max(errors) < 1e-5


@pytest.mark.slow
def test_the_simulator_matches_the_cpu():
    errors = simulate("""
gaussian = dk.architectures.ckn((1, 1), (3, 1), (2, 1))
for network, depths, size, options in [
    (dk.architectures.cntk(2), [1, 2], (9, 2), {"frozen": 1}),  # Two strips, one of them short.
    (dk.architectures.cntk(1), [1], (2, 3), {"normalize": True}),
    (dk.architectures.myrtle(5), [2, 5], (4, 5), {"kind": "nngp"}),
    (gaussian, [2], (3, 4), {"dtype": "float64"}),
    (dk.architectures.cntk(1), [1], (3, 5), {"subsample": 2}),  # Maps with unwanted planes.
    (dk.architectures.myrtle(5), [1, 5], (5, 4), {"subsample": 2}),
]:
    X = np.random.default_rng(0).normal(size=(2, *size, 2))
    found, expected = (
        dk.ConvKernel(network, device=device, **options).at_depths(depths, X)
        for device in ("cuda", "cpu")
    )
    print(relative_error(found, expected))
""")
    assert len(errors) == 6
    assert max(errors) < 1e-5


@pytest.mark.slow
def test_a_device_is_checked_once_and_refused_if_it_differs():
    counts = simulate("""
from deepkernels.kernels import cuda
kernel, calls = dk.ConvKernel(dk.architectures.cntk(1), device="cuda"), []
original = cuda._UncheckedEngine._read_outs
def read_outs(*arguments):
    calls.append(1)
    return original(*arguments) * factor
cuda._UncheckedEngine._read_outs = read_outs
for factor in 1.001, 1, 1:
    calls.clear()
    try:
        kernel(np.ones((1, 1, 1)))
        print(len(calls))
    except dk.InputError as error:
        print(-("off from the CPU by 1.0e-03" in str(error)))
""")
    assert counts == [-1, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_kernel_compiles_to_ptx(dtype, monkeypatch):
    pytest.importorskip("nvidia.cu13", reason="`make test-slow` installs CUDA's compiler")
    from numba.cuda.typing.typeof import typeof

    from deepkernels.kernels.cuda import maps_of
    from deepkernels.kernels.cuda_kernel import segment_function
    from deepkernels.kernels.engine import Request
    from deepkernels.kernels.plan import make_plan

    # Numba asks for the present device when one compiled function calls another.
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    plan = make_plan(Request(dk.architectures.myrtle(10), (10,), (32, 32, 3), 0, dtype, False, 1))
    arguments = [plan.segments, 0, maps_of(plan.segments[0])]
    arguments += [plan.layers, plan.pool_weights, plan.pool_spans, False]
    arguments += [
        np.zeros((2, 2), int),
        2,
        *[np.zeros((2, 2), dtype), np.zeros(2, dtype)] * 2,
        *[np.zeros((2, 2), dtype)] * 2,
        np.zeros((2, 2)),
    ]
    signature = tuple(map(typeof, arguments))
    ptx, _ = cuda.compile_ptx(segment_function(dtype), signature, cc=(9, 0), fastmath=True)
    assert ".shared" in ptx
    assert ("sqrt.approx.ftz.f32" if dtype == "float32" else "sqrt.rn.f64") in ptx
    assert dtype == "float64" or "sqrt.rn.f64" not in ptx


@pytest.mark.skipif(not cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [(32, 32), (13, 21), (64, 64), (4, 4)])
def test_a_gpu_matches_the_cpu(size, dtype):
    X = np.random.default_rng(0).normal(size=(5, *size, 3))
    X[1, :6], X[2], X[3] = 0, 0, X[4]
    presets = dk.architectures
    for network, depths, options in [
        (presets.cntk(14), [0, 5, 14], {"frozen": 1, "frozen_readout": True, "normalize": True}),
        (presets.myrtle(5), [2, 5], {"kind": "nngp"}),
        (presets.myrtle(7), [7], {"frozen": 3}),
        (presets.ckn((1, 1), (3, 1), (2, 1)), [2], {}),
        (presets.cntk(5), [5], {"subsample": 3}),
        (presets.myrtle(5), [1, 5], {"subsample": 4}),
        (dk.Architecture([dk.Layer()] * 3, "flatten"), [3], {}),
    ]:
        found, expected = (
            dk.ConvKernel(network, dtype=dtype, device=device, **options).at_depths(depths, X)
            for device in ("cuda", "cpu")
        )
        assert relative_error(found, expected) < (2e-5 if dtype == "float32" else 1e-8)


def test_the_order_of_sums_cannot_turn_a_zero_kernel_into_noise(rng, monkeypatch):
    def reordered(method, change):
        original = getattr(CpuEngine, method)
        monkeypatch.setattr(CpuEngine, method, lambda *arguments: change(original(*arguments)))

    nudge = np.array([1, 1 + 1e-15])[:, None]
    reordered("prepare", lambda block: block._replace(own=block.own * nudge))
    reordered("compare", lambda totals: totals * nudge[..., None])
    kernel = dk.ConvKernel(dk.architectures.cntk(2), frozen=1, frozen_readout=True, normalize=True)
    matrices = kernel.at_depths([0, 1, 2], rng.random((3, 4, 4, 2)))
    assert not matrices[:2].any()
    np.testing.assert_allclose(matrices[2].diagonal(), 1)


@pytest.mark.parametrize(
    ("layer", "side", "message"),
    [(dk.Layer(5), 8, "only 1 x 1 patches"), (dk.Layer(), 70, "64 x 64 pixels")],
)
def test_what_the_kernel_cannot_do_is_refused(layer, side, message):
    with pytest.raises(dk.InputError, match=message):
        dk.ConvKernel(dk.Architecture([layer]), device="cuda")(np.ones((1, side, side)))


@pytest.mark.skipif(cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(dk.InputError, match="NVIDIA GPU and its driver"):
        dk.ConvKernel(dk.architectures.cntk(1), device="cuda")(np.ones((1, 4, 4)))
