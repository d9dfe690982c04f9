"""Fewer dimensions for unit vectors: by PCA, or by a seeded sketch when samples are too few."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from deepkernels.runtime.arrays import Array

_SAMPLES_A_COMPONENT = 2
_EXTRA_COMPONENTS = 16
_LEAST_SINGULAR_VALUE = 1e-3  # Of the largest: whitening must not magnify rounding.


@dataclass(frozen=True)
class Components:
    """PCA with semi-whitening: each component is divided by the root of its singular value."""

    mean: Array
    matrix: Array

    def __call__(self, rows: Array) -> Array:
        centred = torch.from_numpy(rows - self.mean)  # PyTorch has the threads; NumPy's are held.
        return normalize((centred @ torch.from_numpy(self.matrix)).numpy())


@dataclass(frozen=True)
class Sketch:
    """Each input is added, with a random sign, to a random one of `size` outputs."""

    outputs: Array
    signs: Array
    size: int

    def __call__(self, rows: Array) -> Array:
        places = np.arange(len(self.signs)), self.outputs
        return normalize(
            rows @ sparse.csr_array((self.signs, places), (len(self.signs), self.size))
        )


Projection = Components | Sketch


def fit_projection(rows: Array, size: int, seed: int, device: torch.device) -> Projection:
    """Fit on float32 rows, which may be overwritten, for at most `size` dimensions."""
    generator, length = np.random.default_rng(seed), rows.shape[1]
    size = min(size, length)
    mean = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= mean
    if len(rows) < _SAMPLES_A_COMPONENT * size or np.ptp(rows, axis=0).max() < 1e-6:
        signs = generator.choice(np.array([-1, 1], np.float32), length)
        return Sketch(generator.permutation(length) % size, signs, size)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        found = torch.svd_lowrank(torch.from_numpy(rows).to(device), size + _EXTRA_COMPONENTS)
    values, vectors = found[1][:size], found[2][:, :size]
    matrix = vectors / values.clamp_min(_LEAST_SINGULAR_VALUE * values[0]).sqrt()
    return Components(mean, matrix.contiguous().cpu().numpy())
