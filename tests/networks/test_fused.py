"""The fused layer and the head on disk, against the plain layer and the head in memory."""

import numpy as np
import pytest
import torch
from samples import stripes

import deepkernels as dk
from deepkernels.networks import dual, fused, hinge
from deepkernels.networks.dual import DualSolver
from deepkernels.networks.feature_file import FeatureFile, feature_file
from deepkernels.networks.whitening import Whitening

NETWORK = dk.architectures.ckn([8], [3], [2])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize(("patch", "pool"), [(1, 1), (2, 2), (3, 2**0.5)])
def test_a_fused_layer_has_the_plain_ones_values_and_gradients(patch, pool, dtype, tolerance):
    torch.manual_seed(0)
    (settings,) = dk.architectures.ckn([7], [patch], [pool]).layers
    layer, maps = dk.CKNLayer(settings, 5, learn_alpha=True), torch.randn(3, 5, 6, 9)
    maps[0, :, :4] = 0
    inputs = [maps.requires_grad_(), *layer.parameters()]
    plain, fast = layer(maps), fused.run(layer, maps.to(dtype)).float()
    pull = torch.randn_like(plain) + 1
    expected, found = ([v, *torch.autograd.grad(v, inputs, pull)] for v in (plain, fast))
    for wanted, got in zip(expected, found, strict=True):
        assert (got - wanted).norm() < tolerance * wanted.norm()


def test_the_dual_solver_finds_the_head_of_the_primal_one(rng, monkeypatch):
    monkeypatch.setattr(dual, "_COLUMNS_IN_A_PART", 5)
    rows = torch.tensor(rng.normal(size=(600, 12)) / 12**0.5).bfloat16().float()
    signs = torch.sign(rows[:, :3] + 0.2 * torch.tensor(rng.normal(size=(600, 3))).float())
    weights = torch.tensor(rng.uniform(0.5, 2, 600)).float() * (torch.arange(600) < 500)
    with feature_file(None, *rows.shape) as features:
        for block in features.blocks:
            features.append(rows[block])
        solver = DualSolver(features, signs, torch.float32, 0)
        found, held_out = solver.solve(weights, 1e-3), solver.margins(500)
    loss = weights @ hinge.losses(found.margins(rows), signs) / weights.sum()
    objective = float(loss + 1e-3 / 2 * found.matrix.square().sum())
    least = hinge.solve_head(rows, signs, weights, 1e-3).objective
    assert objective == pytest.approx(least, rel=0.01)
    torch.testing.assert_close(held_out, found.margins(rows[500:]), atol=1e-4, rtol=0)


def test_an_interrupted_fit_goes_on_from_its_features(monkeypatch, tmp_path):
    images, labels = stripes(600)
    model = dk.WideCKNClassifier(NETWORK, regularization=1e-3)
    expected = model.fit(images, labels).decision_function(images[:9])
    assert model.score(*stripes(seed=1)) == 1
    append, blocks = FeatureFile.append, []

    def append_and_stop_once(features, rows):
        append(features, rows)
        blocks.append(len(rows))
        if len(blocks) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(FeatureFile, "append", append_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "run").fit(images, labels)
    np.testing.assert_allclose(model.fit(images, labels).decision_function(images[:9]), expected)
    assert sum(blocks) == 600 + 32  # Only the block that was begun is computed again.
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_head_on_whitened_features_folds_into_one_on_plain_ones(rng):
    spreads = np.geomspace(1, 0.01, 6)
    features = [torch.tensor(1 + gain * spreads * rng.normal(size=(300, 4, 6))) for gain in (1, 9)]
    whitening = Whitening.learn(zip(*(part.split(100) for part in features), strict=True))
    rows = whitening(features)
    assert rows.mean(dim=0).abs().max() < 1e-12
    for half in rows.chunk(2, dim=1):
        assert half.square().sum(dim=1).mean() == pytest.approx(0.5)
        deviations = half.reshape(-1, 6).std(dim=0)
        assert deviations[0] / deviations[1] < 0.8 * spreads[0] / spreads[1]
    head = hinge.Head(torch.tensor(rng.normal(size=(48, 3))), torch.ones(3), 0.0)
    matrix, intercept = whitening.folded_into(head)
    plain = torch.cat([part.flatten(1) for part in features], dim=1)
    torch.testing.assert_close(plain @ matrix + intercept, head.margins(rows))


def test_each_input_stage_adds_a_network():
    """The classes differ in colour and in shape, and the shape stage is blind to the first."""
    images, directions = stripes(80)
    is_swapped = np.arange(80) % 4 > 1
    images[..., 2] = 128
    images[is_swapped] = images[is_swapped][..., ::-1]
    labels = directions + 2 * is_swapped
    alone, both = (
        dk.WideCKNClassifier(NETWORK, preprocessing=stages).fit(images[:60], labels[:60])
        for stages in ("shape_patches", ["shape_patches", "whiten_patches"])
    )
    assert alone.score(images[60:], labels[60:]) < 0.8
    assert both.score(images[60:], labels[60:]) == 1
    with pytest.raises(dk.InputError, match="at least one"):
        both.set_params(preprocessing=[]).fit(images, labels)
