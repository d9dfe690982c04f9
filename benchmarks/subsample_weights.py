"""Positive definite weights on the CNTK's displacements, compared on CIFAR-10 training images.

The exact kernel is a sum of one term for each displacement q - p. The terms are computed once, and
then any weights cost a matrix product. Each candidate's leave-one-out predictions are compared with
the labels and with those of the exact kernel.
"""

import loaders
import numpy as np
from harness import Record, parser, show

import deepkernels as dk
from deepkernels.kernels.cpu import CpuEngine, by_image
from deepkernels.kernels.engine import Request
from deepkernels.kernels.lattices import FULL, Lattice, sparse_lattice
from deepkernels.kernels.pairs import new_workspace, run_bands
from deepkernels.kernels.simd import LANES

DEPTHS = (5, 14)


def displacements(side):
    return np.mgrid[1 - side : side, 1 - side : side].reshape(2, -1)


def terms_of(images):
    """Return Table 2's kernel by displacement, as (displacements, depths, upper triangle)."""
    count, side = images.shape[:2]
    network = dk.architectures.cntk(max(DEPTHS))
    engine = CpuEngine(Request(network, DEPTHS, images.shape[1:], 1, "float32", False, 1))
    plan, packs = engine.plan, engine.prepare(images, lambda _: None).data
    plan.segments["across_step"] = 2 * side  # So that a band holds a single plane.
    band, workspace = plan.bands[:1].copy(), new_workspace(plan)
    rows, products = by_image(packs), np.empty((count, 0, LANES), np.float32)
    upper, terms = np.triu_indices(count), []
    for band["down"], band["first_across"] in displacements(side).T:
        totals = np.zeros((len(packs), count, 2 * len(DEPTHS), LANES))
        for index, pack in enumerate(packs):
            part = totals[index, : (index + 1) * LANES]
            run_bands(plan, band, *rows, pack, products, workspace, part, engine.stop)
        streams = totals.transpose(2, 1, 0, 3).reshape(len(DEPTHS), 2, count, -1)
        terms.append((streams[:, 1] - streams[:, 0])[:, *upper].astype(np.float32))
    return np.array(terms)


def candidates(side):
    """Yield combs, and combs times Fejer's window, which is the local pool of Li et al. (2019)."""
    down, across = displacements(side)

    def comb(lattice):
        row, rest = np.divmod(down, lattice.down_step)
        return (rest == 0) & ((across - row * lattice.shear) % lattice.across_step == 0)

    def window(width):
        return np.maximum(0, 1 - abs(down) / width) * np.maximum(0, 1 - abs(across) / width)

    yield "exact", comb(FULL)
    for step in 4, 6, 8:
        yield f"square comb, s = {step}", comb(Lattice(step, 0, step))
        yield f"sheared comb, s = {step}", comb(sparse_lattice(step))
        for width in 16, 32:
            finer = step * 3 // 4 if width == 16 else step
            name = f"sheared comb, s = {finer}, in a window of {width}"
            yield name, comb(sparse_lattice(finer)) * window(width)


def held_out(triangle, targets):
    """Return the leave-one-out predictions of the normalised kernel, without a ridge."""
    gram = np.zeros((len(targets),) * 2)
    gram[np.triu_indices(len(gram))] = triangle
    gram += np.triu(gram, 1).T
    inverse = np.linalg.inv(gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())))
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def compare(terms, labels, side):
    targets, entries = np.eye(10)[labels] - 0.1, np.prod(side - abs(displacements(side)), axis=0)
    exact = [held_out(triangle, targets) for triangle in terms.sum(axis=0, dtype=float)]
    for name, weights in candidates(side):
        kept = weights > 0
        row = [name, f"{entries.sum() / entries[kept].sum():.0f}"]
        for triangle, wanted in zip(
            np.tensordot(1.0 * weights[kept], terms[kept], 1), exact, strict=True
        ):
            found = held_out(triangle, targets)
            row += [
                f"{100 * np.mean(found.argmax(1) == labels):.1f}",
                f"{np.mean((found - targets) ** 2) / targets.var():.3f}",
                f"{np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.3f}",
            ]
        yield row


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    images, labels = loaders.cifar10(options.data / "images/cifar10", "train")
    chosen = loaders.balanced_draw(labels, 20 if options.quick else 160, seed=1)
    images = images[chosen, ::4, ::4] if options.quick else images[chosen]
    images = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    terms = Record(options, "subsample-weights").array("terms", terms_of, images)
    scores = [f"{name}, {depth}" for depth in DEPTHS for name in ("accuracy", "error", "gap")]
    rows = list(compare(terms, labels[chosen], images.shape[1]))
    show(f"{len(images)} training images", ["weights", "times cheaper", *scores], rows)
