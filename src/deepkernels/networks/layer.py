"""The CKN layer."""

import math

import torch
from torch import Tensor, nn

from deepkernels.architectures import Exponential, Layer, LeakyReLU, ReLU
from deepkernels.networks.functional import (
    arc_cosine,
    convolve,
    inverse_root,
    is_transformed,
    patch_norms,
    pooled,
)
from deepkernels.runtime.errors import InputError, check_integer, check_number

CKN_ACTIVATIONS = (ReLU, LeakyReLU, Exponential)  # The homogeneous ones.


def refuse_extensions(extensions: list[str]) -> None:
    """Raise an error that names what a CKN cannot run, if there is any."""
    if extensions:
        raise InputError(
            f"A CKN cannot run {', '.join(extensions)}. It takes plain 2-D layers with ReLU(), "
            "LeakyReLU(slope) or Exponential(alpha); ConvKernel and FiniteNetwork take any."
        )


class CKNLayer(nn.Module):
    """One layer of a convolutional kernel network, to use in any PyTorch model.

    With unit filters Z, a patch x becomes `|x| (k(Z'Z) + ridge)^(-1/2) k(Z'x / |x|) / patch`: its
    projection, in the kernel's feature space, on the span of the filters. The map is then pooled.
    Filters are normalised in `forward`, so any optimiser can train them. The layer has derivatives
    of every order, and works under `torch.func`.

    Maps have PyTorch's shape, (n, channels, height, width).

    Args:
        layer: The patch, padding, activation, pool and number of filters.
        in_channels: The channels of the input.
        ridge: What keeps the inverse root stable.
        learn_alpha: Train an exponential activation's alpha too.

    Attributes:
        weight: The filters, of shape (filters, in_channels, patch, patch).
        log_alpha: The logarithm of an exponential activation's alpha, or None.

    Examples:
        >>> import torch, deepkernels as dk
        >>> layer = dk.CKNLayer(dk.Layer(pool=dk.GaussianPool(2), filters=16), in_channels=3)
        >>> tuple(layer(torch.rand(5, 3, 32, 32)).shape)
        (5, 16, 16, 16)
    """

    def __init__(
        self, layer: Layer, in_channels: int, *, ridge: float = 1e-3, learn_alpha: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(layer, Layer) or layer.filters is None:
            raise InputError(f"A CKN needs each Layer to have filters=..., unlike {layer!r}.")
        refuse_extensions(layer.extensions(CKN_ACTIVATIONS))
        check_integer("in_channels", in_channels, 1)
        check_number("ridge", ridge, strict=True)
        self.layer, self.ridge = layer, ridge
        weight = torch.randn(layer.filters, in_channels, layer.patch, layer.patch)
        self.weight = nn.Parameter(_unit(weight))
        self.log_alpha: nn.Parameter | None = None
        if isinstance(layer.activation, Exponential):
            self.log_alpha = nn.Parameter(
                torch.tensor(math.log(layer.activation.alpha)), learn_alpha
            )
        self._remembered: tuple[list[Tensor], float, tuple[Tensor, Tensor]] | None = None

    def forward(self, maps: Tensor) -> Tensor:
        if maps.ndim != 4 or maps.shape[1] != self.weight.shape[1]:
            raise InputError(
                f"The layer takes maps of shape (n, {self.weight.shape[1]}, height, width), not "
                f"{tuple(maps.shape)}."
            )
        maps = maps.permute(0, 2, 3, 1).contiguous()
        filters, projection = self.operators()
        products, norms = convolve(maps, filters, self.layer), patch_norms(maps, self.layer)
        if self.log_alpha is None:
            encoded = self._rectified(products / norms) * norms
        else:  # norms * exp(alpha * (products / norms - 1)), in two passes over the maps
            alpha = self.log_alpha.exp()
            is_kept = products.requires_grad or alpha.requires_grad or is_transformed()
            reused = None if is_kept else products
            encoded = torch.addcmul(norms.log() - alpha, products, alpha / norms, out=reused).exp_()
        # Pooling commutes with the projection, and leaves it fewer positions.
        return (pooled(encoded, self.layer.pool) @ projection).permute(0, 3, 1, 2)

    def operators(self) -> tuple[Tensor, Tensor]:
        """Return the unit filters and the projection, remembered while nothing is being trained."""
        parameters = list(self.parameters())
        if torch.is_grad_enabled() or is_transformed():
            return self._compute_operators()
        if self._remembered is not None:
            before, ridge, operators = self._remembered
            if ridge == self.ridge and all(map(_are_equal, before, parameters)):
                return operators
        operators = self._compute_operators()
        self._remembered = [value.clone() for value in parameters], self.ridge, operators
        return operators

    def _compute_operators(self) -> tuple[Tensor, Tensor]:
        # In float32, rounding in the filters' Gram matrix would rival the ridge.
        filters = _unit(self.weight.double())
        cosines = filters.flatten(1) @ filters.flatten(1).T
        if self.log_alpha is None:
            gram = self._rectified(cosines)
        else:
            gram = torch.exp(self.log_alpha.exp() * (cosines - 1))
        projection = inverse_root(gram, self.ridge) / self.layer.patch
        if isinstance(self.layer.activation, LeakyReLU):
            projection = projection * math.sqrt(self.layer.activation.gain)
        dtype = self.weight.dtype
        return _channels_last(filters.to(dtype)), projection.to(dtype)

    def _rectified(self, cosines: Tensor) -> Tensor:
        """Return k for ReLU and LeakyReLU."""
        if isinstance(self.layer.activation, LeakyReLU):
            return torch.lerp(arc_cosine(cosines), cosines, self.layer.activation.linear_share)
        return arc_cosine(cosines)

    def constrain(self) -> None:
        """After a gradient step, put the filters back on the sphere and keep alpha in range."""
        self.weight.copy_(_unit(self.weight))
        if self.log_alpha is not None and self.log_alpha.requires_grad:
            self.log_alpha.clamp_(-4, 4)

    def extra_repr(self) -> str:
        return f"{self.layer}, in_channels={self.weight.shape[1]}"


class GaussianLayer(CKNLayer):
    """The layer of Mairal et al. (2014): filters of any length, and gains for a projection.

    A patch x becomes `|x| gain exp(alpha (z'x / |x| - 1)) / patch` for each filter z, which is
    their `|x| sqrt(eta) exp(-|x / |x| - w|^2 / sigma^2)` with z = 2 w.
    """

    def __init__(
        self, layer: Layer, in_channels: int, *, ridge: float = 1e-3, learn_alpha: bool = False
    ) -> None:
        super().__init__(layer, in_channels, ridge=ridge, learn_alpha=learn_alpha)
        if self.log_alpha is None:
            raise InputError("approximation='gaussian' needs Exponential activations.")
        self.log_gains = nn.Parameter(torch.zeros(len(self.weight)))

    def _compute_operators(self) -> tuple[Tensor, Tensor]:
        filters = _channels_last(self.weight.clone())
        return filters, torch.diag(self.log_gains.exp() / self.layer.patch)

    def constrain(self) -> None:
        """The filters are free."""


def _unit(filters: Tensor) -> Tensor:
    return nn.functional.normalize(filters, dim=(1, 2, 3))  # type: ignore[arg-type]


def _channels_last(filters: Tensor) -> Tensor:
    """Lay filters out like the maps. `vmap` does not take `memory_format=torch.channels_last`."""
    return filters.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def _are_equal(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype and one.device == other.device and torch.equal(one, other)
