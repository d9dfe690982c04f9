"""`ConvKernel(subsample=s)`: its definition, and what makes it a kernel."""

import itertools

import numpy as np
import pytest
from reference import relative_error

import deepkernels as dk
from deepkernels.kernels.lattices import sparse_lattice

CNTK, MYRTLE = dk.architectures.cntk(2), dk.architectures.myrtle(5)
VALID = dk.Architecture([dk.Layer(2, "valid"), dk.Layer(5)])


def pooled(pool, readout="average"):
    return dk.Architecture([dk.Layer(pool=pool), dk.Layer()], readout)


# For each table, the rows (down, across) and (0, across) that span its lattice.
FULL, TWO, THREE, FOUR = (1, 0, 1), (1, 2, 4), (1, 3, 9), (1, 6, 16)
CASES = [
    (CNTK, 2, [TWO]),
    (CNTK, 4, [FOUR]),
    (VALID, 3, [THREE]),
    (MYRTLE, 3, [(2, 0, 2), FULL, FULL, FULL]),
    (MYRTLE, 8, [(4, 8, 16), (2, 4, 8), TWO, FULL]),
    (pooled(dk.AveragePool(3)), 2, [TWO, FULL]),
    (pooled(dk.GaussianPool(2)), 4, [(2, 4, 8), TWO]),
    (pooled(dk.GaussianPool(2), "flatten"), 2, [(2, 0, 2), FULL]),
    (pooled(dk.GaussianPool(2**0.5)), 4, [TWO, FULL]),
]


def on_lattice(size, lattice):
    """Return the table that is 1 where q - p is a whole combination of the lattice's two rows."""
    p_row, p_column, q_row, q_column = np.indices(size * 2)
    basis = np.array([lattice[:2], (0, lattice[2])])
    steps = np.stack([q_row - p_row, q_column - p_column], axis=-1) @ np.linalg.inv(basis)
    return np.isclose(steps, steps.round()).all(axis=-1)


def patch_mean(table, layer):
    padded = np.pad(table, layer.margin)
    height, width = (side - layer.patch + 1 for side in padded.shape[:2])
    offsets = itertools.product(range(layer.patch), repeat=2)
    shifted = [padded[a:, b:, a:, b:][:height, :width, :height, :width] for a, b in offsets]
    return np.mean(shifted, axis=0)


def thinned_and_pooled(table, pool, lattice):
    """Pool the entries on the lattice, so that ones stay ones in the middle of the map."""
    down, across = (pool.weights(side) for side in table.shape[:2])
    kept = on_lattice(table.shape[:2], lattice)
    found, ones = (
        np.einsum("ijkl,ai,bj,ck,dl->abcd", values, down, across, down, across, optimize=True)
        for values in (table * kept, 1.0 * kept)
    )
    return found / ones[(len(down) // 2, len(across) // 2) * 2]


def by_definition(architecture, lattices, x, z):
    """The tangent kernel of ReLU layers on whole tables, masked before each pool and read-out."""
    tables, tangent = [np.tensordot(a, b, (2, 2)) for a, b in ((x, z), (x, x), (z, z))], None
    lattices = iter(lattices)
    for layer in architecture.layers:
        tables = [patch_mean(table, layer) for table in tables]
        tangent = tables[0] + (0 if tangent is None else patch_mean(tangent, layer))
        of_x, of_z = (np.sqrt(np.einsum("ijij->ij", table)) for table in tables[1:])
        for index, pair in enumerate([(of_x, of_z), (of_x, of_x), (of_z, of_z)]):
            norms = np.multiply.outer(*pair)
            angle = np.arccos(np.clip(tables[index] / norms, -1, 1))
            tables[index] = norms * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi
            if index == 0:
                tangent = tangent * (1 - angle / np.pi)
        if layer.pool is not None:
            lattice = next(lattices)
            tangent, *tables = (
                thinned_and_pooled(table, layer.pool, lattice) for table in (tangent, *tables)
            )
    table = tangent + tables[0]
    if architecture.readout == "flatten":
        return np.einsum("ijij->ij", table).mean()
    return table[on_lattice(table.shape[:2], next(lattices))].mean()


@pytest.mark.parametrize(("architecture", "subsample", "lattices"), CASES)
def test_equals_the_masked_definition(rng, architecture, subsample, lattices):
    X, Y = rng.normal(size=(2, 2, 9, 10, 2))
    expected = [[by_definition(architecture, lattices, x, z) for z in Y] for x in X]
    assert relative_error(dk.ConvKernel(architecture, subsample=subsample)(X, Y), expected) < 1e-5


@pytest.mark.parametrize("architecture", [CNTK, MYRTLE])
def test_one_is_the_exact_kernel(rng, architecture):
    x, z = rng.normal(size=(2, 1, 8, 8, 2))
    exact = by_definition(architecture, [FULL] * 4, x[0], z[0])
    assert relative_error(dk.ConvKernel(architecture, subsample=1)(x, z), exact) < 1e-5


@pytest.mark.parametrize("options", [{}, {"kind": "nngp", "normalize": True}])
@pytest.mark.parametrize(("architecture", "subsample", "_"), CASES)
def test_is_symmetric_and_positive_semidefinite(rng, architecture, subsample, _, options):
    # Shifted copies of one picture meet at displacements both on and off the lattice.
    picture = rng.normal(size=(9, 10, 1))
    X = np.array([np.roll(picture, shift, (0, 1)) for shift in np.ndindex(4, 5)])
    kernel = dk.ConvKernel(architecture, subsample=subsample, **options)
    gram = kernel(X, X.copy())
    assert relative_error(gram, gram.T) < 1e-5
    assert relative_error(kernel.diag(X), gram.diagonal()) < 1e-5
    assert np.linalg.eigvalsh(gram)[0] > -1e-5 * gram.max()


@pytest.mark.parametrize("subsample", [2, 3, 4])
def test_several_depths_equal_shorter_networks(rng, subsample):
    X, depths = rng.normal(size=(3, 8, 8, 3)), [3, 0, 5, 1, 2, 4]

    def kernel(depth):
        network = dk.Architecture(MYRTLE.layers[:depth])
        return dk.ConvKernel(network, subsample=subsample, normalize=True)

    separate = [kernel(depth)(X) for depth in depths]
    np.testing.assert_allclose(kernel(5).at_depths(depths, X), separate, atol=1e-6)


def test_a_lattice_wider_than_the_image_leaves_the_flatten_readout(rng):
    X = rng.normal(size=(3, 5, 5, 2))
    flat = dk.ConvKernel(dk.Architecture(CNTK.layers, "flatten"))
    np.testing.assert_allclose(dk.ConvKernel(CNTK, subsample=100)(X), flat(X), rtol=1e-6)


@pytest.mark.parametrize("subsample", range(1, 9))
def test_the_shear_has_the_largest_zaremba_index(subsample):
    """Stored kernels hold only `subsample`, so this choice is a part of the file format."""
    period = subsample**2
    h, k = np.mgrid[-period : period + 1, 1 : period + 1]
    products = np.maximum(1, abs(h)) * k
    indices = [products[(h + k * shear) % period == 0].min() for shear in range(period)]
    assert sparse_lattice(subsample) == (1, np.argmax(indices), period)


@pytest.mark.parametrize("subsample", [0, 1.5, True, 257])
def test_a_bad_value_is_refused(subsample):
    with pytest.raises(dk.InputError, match="subsample"):
        dk.ConvKernel(CNTK, subsample=subsample)(np.ones((1, 4, 4)))


def test_files_and_stores_keep_it(rng, tmp_path):
    X, kernel = rng.normal(size=(3, 6, 6)), dk.ConvKernel(CNTK, subsample=2)
    dk.save(kernel, tmp_path / "kernel.dk")
    np.testing.assert_array_equal(dk.load(tmp_path / "kernel.dk")(X), kernel(X))
    np.testing.assert_array_equal(dk.store_gram(kernel, X, path=tmp_path / "gram")[:], kernel(X))
    with pytest.raises(dk.InputError, match="another kernel"):
        dk.store_gram(dk.ConvKernel(CNTK), X, path=tmp_path / "gram")


def test_the_command_gives_its_estimate_first_and_subsamples(run, rng):
    zarr = pytest.importorskip("zarr")
    X = rng.normal(size=(3, 6, 6, 3))
    np.save("images.npy", X)
    arguments = "kernel", "images.npy", "--architecture", "cntk2", "-o"
    first_line = run(*arguments, "exact.zarr").err.splitlines()[0]
    assert "would take roughly" in first_line
    assert "--subsample 4" in first_line
    assert "--subsample" not in run(*arguments, "fast.zarr", "--subsample", 2).err
    np.testing.assert_allclose(zarr.open_array("fast.zarr")[:], dk.ConvKernel(CNTK, subsample=2)(X))
    dense = "kernel", "images.npy", "--architecture", "dense2", "--subsample", 2, "-o", "no.zarr"
    assert "convolutional" in run(*dense, status=2).err
