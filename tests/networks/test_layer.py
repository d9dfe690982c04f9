import numpy as np
import pytest
import reference
import torch

import deepkernels as dk
from deepkernels.networks.anchors import sample_patches, spherical_kmeans
from deepkernels.networks.functional import inverse_root
from deepkernels.networks.network import build
from deepkernels.networks.precision import without_tf32
from deepkernels.networks.rules import along_sphere, preconditioner

LAYERS = [
    dk.Layer(3, "same", dk.Exponential(2), dk.GaussianPool(2**0.5), 5),
    dk.Layer(2, "valid", dk.ReLU(), dk.AveragePool(2), 4),
    dk.Layer(1, filters=3),
    dk.Layer(3, activation=dk.LeakyReLU(0.3), filters=3),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def by_definition(module, image):
    layer, filters = module.layer, module.weight.detach().flatten(1).numpy()
    filters = filters / np.linalg.norm(filters, axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(
        reference.activate(layer.activation, filters @ filters.T, 1)[0]
    )
    projection = vectors / np.sqrt(values + module.ridge * layer.activation.gain) @ vectors.T
    margin = layer.patch // 2 if layer.padding == "same" else 0
    padded = np.pad(image, [(0, 0), (margin, margin), (margin, margin)])
    result = np.zeros((len(filters), *(side - layer.patch + 1 for side in padded.shape[1:])))
    for row, column in np.ndindex(result.shape[1:]):
        patch = padded[:, row:, column:][:, : layer.patch, : layer.patch].ravel() / layer.patch
        encoded, _ = reference.activate(layer.activation, filters @ patch, np.linalg.norm(patch))
        result[:, row, column] = projection @ encoded
    if layer.pool is None:
        return result
    down, across = (reference.pool_matrix(layer.pool, side) for side in result.shape[1:])
    return down @ result @ across.T


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("training", [True, False])
def test_matches_the_definition(layer, training):
    module, maps = dk.CKNLayer(layer, 2).double(), torch.randn(2, 2, 5, 7).double()
    with torch.set_grad_enabled(training):
        found = module(maps).detach()
    np.testing.assert_allclose(found[1], by_definition(module, maps[1].numpy()), atol=1e-6)


@pytest.mark.parametrize("layer", LAYERS)
def test_gradients_in_float64(layer):
    module = dk.CKNLayer(layer, 2, learn_alpha=True).double()
    names, values = zip(*module.named_parameters(), strict=True)

    def forward(maps, *parameters):
        return torch.func.functional_call(module, dict(zip(names, parameters, strict=True)), maps)

    maps = torch.randn(1, 2, 4, 4).double()
    maps[..., 1, 1] *= layer.patch == 1  # A black pixel inside a patch is no singularity.
    inputs = (maps.requires_grad_(), *values)
    assert torch.autograd.gradcheck(forward, inputs)
    assert torch.autograd.gradgradcheck(forward, inputs, fast_mode=True)


@pytest.mark.parametrize("layer", LAYERS[:2])
def test_torch_func_agrees_with_autograd(layer):
    module, maps = dk.CKNLayer(layer, 1).double(), torch.randn(2, 1, 3, 3).double()

    def loss(weight, maps=maps):
        return torch.func.functional_call(module, {"weight": weight}, maps).square().sum()

    weight = module.weight.detach()
    hessian = torch.autograd.functional.hessian(loss, weight)
    torch.testing.assert_close(torch.func.hessian(loss)(weight), hessian)
    torch.testing.assert_close(torch.func.jacfwd(torch.func.jacfwd(loss))(weight), hessian)
    by_sample = torch.func.vmap(torch.func.grad(loss), (None, 0))(weight, maps[:, None])
    torch.testing.assert_close(by_sample.sum(0), torch.autograd.functional.jacobian(loss, weight))
    with torch.no_grad():
        torch.testing.assert_close(torch.func.vmap(module)(maps[:, None])[:, 0], module(maps))


@pytest.mark.parametrize("ridge", [1e-7, 1e-3, 10])
def test_the_iterated_inverse_root_converges_on_a_singular_matrix(ridge):
    gram = torch.ones(100, 100).double()
    iterated = torch.func.vmap(lambda matrix: inverse_root(matrix, ridge))(gram[None])[0]
    assert reference.relative_error(iterated.numpy(), inverse_root(gram, ridge).numpy()) < 1e-5


@pytest.mark.parametrize(
    ("layer", "dimensions", "name"),
    [
        (dk.Layer(activation=dk.GELU(), filters=2), 2, r"activation=GELU\(\)"),
        (dk.Layer(filters=2, bias_std=0.1, residual=True), 2, "bias_std=0.1, residual=True"),
        (dk.Layer(filters=2), 1, "dimensions=1"),
    ],
)
def test_a_ckn_names_what_it_cannot_run(layer, dimensions, name):
    with pytest.raises(dk.InputError, match=f"A CKN cannot run {name}"):
        build(dk.Architecture([layer], dimensions=dimensions), channels=2, ridge=1e-3)


def test_tf32_is_off_inside_the_block_and_restored_after_it():
    cudnn = torch.backends.cudnn

    def is_allowed():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    with without_tf32(torch.device("cuda")):
        with without_tf32(torch.device("cuda")):
            pass
        assert not is_allowed()
    assert is_allowed()
    assert cudnn.allow_tf32


@pytest.mark.parametrize("layer", LAYERS)
def test_black_images_and_equal_filters_have_finite_gradients(layer):
    module, maps = dk.CKNLayer(layer, 2), torch.randn(2, 2, 4, 4)
    maps[0] = 0
    module.weight.data[1:] = module.weight.data[0]
    module(maps.requires_grad_()).sum().backward()
    assert maps.grad.isfinite().all()
    assert module.weight.grad.isfinite().all()


def test_a_remembered_projection_follows_the_filters():
    module, maps = dk.CKNLayer(LAYERS[0], 2), torch.randn(1, 2, 4, 4)
    with torch.no_grad():
        module(maps)
        module.weight.data.add_(torch.randn_like(module.weight))
        remembered = module(maps)
    torch.testing.assert_close(remembered, module(maps))


def test_sampled_patches_are_laid_out_like_filters():
    maps = torch.randn(1, 2, 4, 4)
    sampled = sample_patches(maps, dk.Layer(3), 16, torch.Generator())
    expected = torch.nn.functional.unfold(maps, 3, padding=1)[0].T
    assert sorted(sampled.tolist()) == sorted(expected.tolist())


def test_kmeans_finds_directions_and_reseeds_empty_clusters():
    points = torch.eye(3).repeat_interleave(torch.tensor([200, 5, 5]), dim=0)
    centres = spherical_kmeans(points, 3, torch.Generator().manual_seed(0))
    assert (points @ centres.T).max(dim=1).values.min() > 0.99


def test_the_preconditioned_step_descends_along_the_sphere():
    filters, gradients, patches = torch.randn(3, 50, 6).double()
    step = along_sphere(filters, gradients, preconditioner(patches - patches.mean(1, keepdim=True)))
    assert (filters * step).sum(1).abs().max() < 1e-10
    assert (gradients * step).sum(1).min() >= 0
