"""The continuous arguments of a kernel, as scikit-learn's Gaussian processes tune them.

scikit-learn searches their logarithms, so one that is not positive stays fixed.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from sklearn.gaussian_process.kernels import Hyperparameter

from deepkernels.architectures import Exponential, Layer, LeakyReLU
from deepkernels.runtime.errors import InputError, listed

ThetaBounds = str | Mapping[str, str | tuple[float, float]] | None

_BOUNDS = {
    "weight_std": (0.1, 10.0),
    "bias_std": (1e-3, 1e2),
    "input_bias": (1e-4, 1e4),
    "alpha": (1e-2, 1e2),
    "slope": (1e-3, 1.0),
}
# These are raised to the power of the depth, and the search must not make the kernel overflow.
_COMPOUNDING, _MOST_GROWTH = ("weight_std", "alpha"), 1e30


def of_layer(layer: Layer, is_scale_free: bool) -> dict[str, float]:
    """Return a layer's continuous arguments by name.

    In a network that `is_scale_free`, `weight_std` only multiplies the whole kernel. That is the
    job of a `ConstantKernel`, from which it could not be told apart, so it is left out.
    """
    values = {"weight_std": layer.weight_std, "bias_std": layer.bias_std}
    if isinstance(layer.activation, Exponential):
        values["alpha"] = layer.activation.alpha
    if isinstance(layer.activation, LeakyReLU):
        values["slope"] = layer.activation.slope
    if is_scale_free:
        del values["weight_std"]
    return values


def with_values(layer: Layer, values: Mapping[str, Any]) -> Layer:
    """Return the layer with some of the arguments that `of_layer` names changed."""
    own = {name: value for name, value in values.items() if name.endswith("_std")}
    inner = {name: value for name, value in values.items() if name in ("alpha", "slope")}
    return replace(layer, activation=replace(layer.activation, **inner), **own)


def specify(values: Mapping[str, float], chosen: ThetaBounds, depth: int) -> list[Hyperparameter]:
    """Return the specifications of values named `argument` or `layer<number>__argument`."""
    if chosen == "fixed":
        chosen = dict.fromkeys(_BOUNDS, "fixed")
    given: Any = {} if chosen is None else chosen
    _check_bounds(given, [*_BOUNDS, *values])
    specifications = []
    for name, value in values.items():
        argument = name.rpartition("__")[2]
        low, high = _BOUNDS[argument]
        if argument in _COMPOUNDING:
            high = min(high, _MOST_GROWTH ** (1 / (depth + 1)))
        bounds = given.get(name, given.get(argument, (min(low, value), max(high, value))))
        specifications.append(Hyperparameter(name, "numeric", bounds if value > 0 else "fixed"))
    return specifications


def _check_bounds(chosen: object, names: list[str]) -> None:
    def is_valid(bounds: object) -> bool:
        match bounds:
            case (Real() as low, Real() as high):
                return 0 < float(low) <= float(high)
        return bounds == "fixed"

    if not isinstance(chosen, Mapping) or not all(map(is_valid, chosen.values())):
        raise InputError(
            "theta_bounds must be None, 'fixed', or a dictionary from names to 'fixed' or to "
            f"positive bounds (low, high), not {chosen!r}."
        )
    if unknown := [name for name in chosen if name not in names]:
        raise InputError(
            f"theta_bounds names {listed(unknown)}, but takes {listed(dict.fromkeys(names), 12)}."
        )
