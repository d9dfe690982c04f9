"""Speed and memory, as ratios to baselines that run beside them. Run it on idle cores.

With `--device cuda`, it checks the GPU against the reference values and times it.
"""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import plain_cntk
import roofline
import time_kernels
from harness import best_time, in_new_process, parser, show, timed
from scipy import linalg
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import rbf_kernel

import deepkernels as dk

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def compared(work, seconds, baseline, baseline_seconds):
    times = (f"{1000 * value:.4g} ms" for value in (seconds, baseline_seconds))
    return [work, next(times), baseline, next(times), f"{baseline_seconds / seconds:.3g}"]


def alternating(functions, repeats):
    """Return each function's best time, taking turns so that all meet the same conditions."""
    return np.min([[best_time(f, 2) for f in functions] for _ in range(repeats)], axis=0)


def cases(options):
    """Return the blocks on which other code is timed too, by name."""
    rows, side = (400, 8) if options.quick else (4000, 32)
    dense = {"shape": [rows, 32], "dtype": "float64", "batches": [rows // k for k in (1, 4, 16)]}
    conv = {"shape": [16, side, side, 3], "dtype": "float32", "batches": [1, 2, 4]}

    def stack(depth, **layer):
        return {"layers": [layer] * depth, "dimensions": 2, "readout": "average"}

    networks = {name: {"depth": 4, "activation": name.lower()} for name in ("ReLU", "Erf", "GELU")}
    return {f"dense {name}": dense | {"network": found} for name, found in networks.items()} | {
        "14-layer CNTK": conv | {"network": stack(14, activation="relu")},
        "5 Erf layers with a bias": conv | {"network": stack(5, activation="erf", bias_std=0.3)},
    }


def timed_by(peer, python, chosen, source=None):
    command = [python, HERE / "time_kernels.py", peer, json.dumps(chosen)]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    return json.loads(subprocess.check_output(command, env=environment))


def dense(options):
    X, Y = rng.normal(size=(2, 400 if options.quick else 4000, 32))
    kernels = dk.DenseKernel(4), dk.DenseKernel(20), rbf_kernel, lambda X, Y: X @ Y.T
    shallow, deep, rbf, product = alternating([lambda k=k: k(X, Y) for k in kernels], 5)
    work = f"dense NTK, {len(X)} x {len(Y)} x 32, depth 4"
    yield compared(work, shallow, "`rbf_kernel`", rbf)
    yield compared("the same", shallow, "the bare matrix product", product)
    yield compared("the same at depth 20", deep, "depth 4", shallow)


def conv(options):
    side, cntk = 8 if options.quick else 32, dk.architectures.cntk(14)
    X, Y = rng.normal(size=(2, 16, side, side, 3))
    kernels = [dk.ConvKernel(cntk, n_jobs=threads) for threads in (1, 2)]
    kernels.append(dk.ConvKernel(dk.architectures.myrtle(10), kind="nngp", n_jobs=1))
    np.testing.assert_allclose(kernels[0](X[:1], Y[:1]), plain_cntk.cntk(X[0], Y[0], 14), 1e-5)
    one, two, myrtle = alternating([lambda k=k: k(X, Y) for k in kernels], 2) / 16**2
    plain = best_time(lambda: plain_cntk.cntk(X[0], Y[0], 14), 3)
    yield compared("14-layer CNTK, a pair, one thread", one, "NumPy", plain)
    yield compared("the same", one, "the roofline", roofline.least_seconds(14 * side**4))
    yield compared("the same, two threads", two, "one thread", one)
    yield compared("Myrtle-10 NNGP, a pair, one thread", myrtle, "14-layer CNTK", one)
    many = rng.normal(size=(2, 64, side, side, 3))
    for step in 4, 6:
        kernel = dk.ConvKernel(cntk, subsample=step, n_jobs=1)
        seconds = best_time(lambda kernel=kernel: kernel(*many), 2) / 64**2
        yield compared(f"14-layer CNTK, `subsample={step}`, a pair", seconds, "exact", one)
    if options.baseline:
        chosen = {name: cases(options)[name] for name in ("dense ReLU", "14-layer CNTK")}
        before = timed_by("baseline", sys.executable, chosen, options.baseline)
        for name, case in chosen.items():
            seconds = best_time(time_kernels.ours(case, 1), 4)
            yield compared(f"{name}, a block, one thread", seconds, "the baseline", before[name])
        yield compared("Myrtle-10, a pair", myrtle, "its CNTK", before["14-layer CNTK"] / 16**2)


def peers(options):
    if options.neural_tangents:
        theirs = timed_by("neural-tangents", options.neural_tangents, cases(options))
        for name, case in cases(options).items():
            seconds = best_time(time_kernels.ours(case), 3)
            yield compared(f"{name}, a block, all cores", seconds, "neural-tangents", theirs[name])


def empirical_run(count, is_ours):
    """Time the kernel of a network of a million parameters, or the recipe of torch.func."""
    import torch
    from torch import func, nn

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 14 * 14, 160), nn.ReLU()
    network, X = nn.Sequential(*layers, nn.Linear(160, 1)), torch.randn(count, 3, 16, 16)

    def plain():
        values = {name: value.detach() for name, value in network.named_parameters()}
        jacobian = func.jacrev(lambda p, x: func.functional_call(network, p, x[None])[0])
        parts = func.vmap(jacobian, (None, 0))(values, X).values()
        return sum(part.flatten(1) @ part.flatten(1).T for part in parts).numpy()

    dk.empirical_kernel(network, X[:2])
    return timed(lambda: dk.empirical_kernel(network, X) if is_ours else plain())


def empirical(options):
    count = 20 if options.quick else 500
    runs = [in_new_process(empirical_run, count, is_ours) for is_ours in (True, False)]
    ((found, seconds), peak), ((expected, plain), plain_peak) = runs
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    work = f"`empirical_kernel`, {count} inputs ({peak:.0f} MB)"
    yield compared(work, seconds, f"`torch.func` ({plain_peak:.0f} MB)", plain)


def table(rows, columns):
    return make_classification(rows, columns, n_informative=columns // 2, random_state=0)


def fit_table(rows, columns):
    dk.NTKClassifier().fit(*table(50, columns))
    return timed(dk.NTKClassifier().fit, *table(rows, columns))[1]


def tables(options):
    small, large = (100, 200) if options.quick else (1000, 5000)
    X, y = table(small, 20)
    models = dk.NTKClassifier(), RandomForestClassifier(500, n_jobs=2)
    fit, forest = alternating([lambda model=model: model.fit(X, y) for model in models], 2)
    yield compared(f"`NTKClassifier`, {small} x 20", fit, "forest of 500", forest)
    seconds, peak = in_new_process(fit_table, large, 40)
    gram = dk.DenseKernel()(table(large, 40)[0])
    eigen = timed(linalg.eigh, gram, driver="evd")[1]
    yield compared(f"`NTKClassifier`, {large} x 40 ({peak:.0f} MB)", seconds, "one `eigh`", eigen)


def images(options):
    import torch

    count, side = (20, 256) if options.quick else (2000, 2048)
    pixels = rng.integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)
    ckn = dk.CKN(dk.architectures.unsupervised_ckn("small"), preprocessing="whiten_patches").fit(
        pixels
    )
    matrix = torch.randn(side, side)
    products = [lambda: matrix @ matrix, lambda: matrix.numpy() @ matrix.numpy().T.copy()]
    rate = 2 * side**3 / alternating(products, 2).min()
    # The two convolutions, then the two projections.
    operations = 2 * (32**2 * 27 * 64 + 16**2 * 576 * 256 + 16**2 * 64**2 + 3**2 * 256**2)
    seconds = best_time(lambda: ckn.transform(pixels), 3) / count
    yield compared(
        "(64, 256) CKN, an image",
        seconds,
        f"its products at {rate / 1e9:.0f} GFLOP/s",
        operations / rate,
    )
    seconds, operations = training_step(pixels[:128])
    work = "A training step of `supervised_ckn(5)`, 128 images"
    yield compared(work, seconds, "its products", operations / rate)


def training_step(pixels):
    """Return the seconds and the matrix products' operations in a step of Mairal's rule."""
    import torch

    from deepkernels.networks import hinge, rules
    from deepkernels.networks.network import as_maps

    start = dk.CKN(dk.architectures.supervised_ckn(5), preprocessing="whiten_patches").fit(pixels)
    network = start.filters_.network("cpu")
    maps = as_maps(start.preprocessor_.transform(pixels), "cpu") / start.input_scale_
    weights = [layer.weight.requires_grad_() for layer in network]
    rule = rules.SphereDescent(1e-3, [torch.eye(weight[0].numel()) for weight in weights])
    optimiser, head = rule.optimiser(network), torch.randn(9 * 128, 10)

    def step():
        optimiser.zero_grad()
        margins = hinge.unit_features(network(maps), "flatten") @ head
        hinge.losses(margins, torch.ones_like(margins)).mean().backward()
        with torch.no_grad():
            rule.direct(network)
            optimiser.step()
            for layer in network:
                layer.constrain()

    # A convolution and a projection, once forward and twice back. The input needs no gradient.
    sizes = start.filters_.architecture.map_sizes((32, 32))
    products = [
        (math.prod(before) * weight.numel(), math.prod(after) * len(weight) ** 2)
        for (before, after), weight in zip(sizes, weights, strict=True)
    ]
    return best_time(step, 8), 2 * len(pixels) * (3 * np.sum(products) - products[0][0])


def cntk_of(count, side):
    return dk.ConvKernel(dk.architectures.cntk(14))(rng.normal(size=(count, side, side, 3))).shape


def footprint(options):
    for count, side in [(4, 8)] if options.quick else [(100, 32), (10, 64)]:
        peak = in_new_process(cntk_of, count, side)[1]
        yield [f"14-layer CNTK of {count} images of {side} x {side}", f"{peak:.0f} MB", "", "", ""]
    command = [sys.executable, "-m", "deepkernels", "--help"]
    seconds = best_time(lambda: subprocess.check_output(command), 5)
    yield ["`deepkernels --help`", f"{seconds:.2f} s", "", "", ""]


def cuda(options):
    sys.path.append(str(HERE.parent / "tests"))
    from reference import NEURAL_TANGENTS, architecture_of, relative_error

    for case in NEURAL_TANGENTS["conv"]:
        if all(layer["patch"] in (1, 3) for layer in case["layers"]):
            for kind in "ntk", "nngp":
                kernel = dk.ConvKernel(
                    architecture_of(case), kind=kind, frozen=case["frozen"], device="cuda"
                )
                if (error := relative_error(kernel(case["X"], case["Y"]), case[kind])) > 1e-5:
                    raise SystemExit(f"The GPU is off by {error:.2g} for {kernel}.")
    print("The GPU matches the reference values.")
    X, Y = rng.normal(size=(2, 256, 32, 32, 3))
    for name, depth, kind in ("cntk", 14, "ntk"), ("myrtle", 10, "nngp"):
        network = getattr(dk.architectures, name)(depth)
        gpu, cpu = (dk.ConvKernel(network, kind=kind, device=device) for device in ("cuda", "cpu"))
        seconds = best_time(lambda gpu=gpu: gpu(X, Y), 3) / 256**2
        baseline = best_time(lambda cpu=cpu: cpu(X[:16], Y[:16]), 2) / 16**2
        yield compared(f"{name}({depth}) on the GPU, a pair", seconds, "all CPU cores", baseline)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (dense, conv, peers, empirical, tables, images, footprint)
    }
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--neural-tangents", metavar="PYTHON", help="an interpreter that has it")
    arguments.add_argument("--baseline", type=Path, help="the src folder of another version")
    arguments.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = arguments.parse_args()
    chosen = [cuda] if options.device == "cuda" else [parts[name] for name in options.parts]
    rows = [row for part in chosen for row in part(options)]
    show("Best of several runs", ["work", "ours", "baseline", "its time", "times faster"], rows)
