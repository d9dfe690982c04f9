"""Speed and memory, as ratios to baselines that run beside them. Run it on idle cores.

With `--device cuda`, it checks the GPU against the reference values and times it.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import plain_cntk
from harness import best_time, in_new_process, parser, show, timed
from scipy import linalg
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import rbf_kernel

import deepkernels as dk

HERE = Path(__file__).parent
rng = np.random.default_rng(0)
ours = {}


def compared(work, seconds, baseline, baseline_seconds):
    times = (f"{1000 * value:.4g} ms" for value in (seconds, baseline_seconds))
    return [work, next(times), baseline, next(times), f"{baseline_seconds / seconds:.3g}"]


def alternating(functions, repeats):
    """Return each function's best time, taking turns so that all meet the same conditions."""
    return np.min([[best_time(f, 2) for f in functions] for _ in range(repeats)], axis=0)


def dense(options):
    X, Y = rng.normal(size=(2, 400 if options.quick else 4000, 32))
    calls = [lambda k=k: k(X, Y) for k in (dk.DenseKernel(4), dk.DenseKernel(20), rbf_kernel)]
    ours["dense"], deep, rbf = alternating(calls, 5)
    for depth, seconds in (4, ours["dense"]), (20, deep):
        yield compared(
            f"dense NTK, {len(X)} x {len(Y)} x 32, depth {depth}", seconds, "`rbf_kernel`", rbf
        )


def conv(options):
    side = 8 if options.quick else 32
    X, Y = rng.normal(size=(2, 16, side, side, 3))
    kernels = [dk.ConvKernel(dk.architectures.cntk(14), n_jobs=threads) for threads in (1, 2)]
    kernels.append(dk.ConvKernel(dk.architectures.myrtle(10), kind="nngp", n_jobs=1))
    np.testing.assert_allclose(kernels[0](X[:1], Y[:1]), plain_cntk.cntk(X[0], Y[0], 14), 1e-5)
    one, ours["conv"], myrtle = alternating([lambda k=k: k(X, Y) for k in kernels], 2) / 16**2
    plain = best_time(lambda: plain_cntk.cntk(X[0], Y[0], 14), 3)
    yield compared("14-layer CNTK, a pair, one thread", one, "NumPy", plain)
    yield compared("the same, two threads", ours["conv"], "one thread", one)
    yield compared("Myrtle-10 NNGP, a pair, one thread", myrtle, "14-layer CNTK", one)
    if options.neural_tangents:
        printed = subprocess.check_output(
            [options.neural_tangents, HERE / "time_neural_tangents.py"]
        )
        for name, seconds in zip(("dense", "conv"), map(float, printed.split()), strict=True):
            if name in ours:
                yield compared(f"{name}, all cores", ours[name], "neural-tangents", seconds)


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

    count, fitted, side = (20, 20, 256) if options.quick else (2000, 1280, 2048)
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
    model, seconds = timed(dk.ImageClassifier().fit, pixels[:fitted], np.arange(fitted) % 10)
    yield [f"`ImageClassifier`, fitting {fitted}", f"{seconds:.0f} s", "", "", ""]
    model.set_params(mirror=True).fit(pixels[:fitted], np.arange(fitted) % 10)
    yield [
        "predicting, with mirrors",
        f"{count / timed(model.predict, pixels)[1]:.0f} a second",
        "",
        "",
        "",
    ]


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
    parts = {part.__name__: part for part in (dense, conv, tables, images, footprint)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--neural-tangents", metavar="PYTHON", help="an interpreter that has it")
    arguments.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = arguments.parse_args()
    chosen = [cuda] if options.device == "cuda" else [parts[name] for name in options.parts]
    rows = [row for part in chosen for row in part(options)]
    show("Best of several runs", ["work", "ours", "baseline", "its time", "times faster"], rows)
