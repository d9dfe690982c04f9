"""A module's gradients for one sample at a time, in the cheapest form that each parameter allows.

The gradient of a linear layer's weight is the outer product of the layer's input and the gradient
of its output. Where a weight is used once a sample, those two vectors stand for it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepkernels.runtime.errors import InputError

Tensors = dict[str, Tensor]


class Gradients(NamedTuple):
    """The gradients of chosen outputs for a batch, by the name of the parameter.

    Attributes:
        whole: Flattened gradients, (samples, outputs, entries).
        inputs: For a factored weight, its layer's input, (samples, inputs).
        signals: For one, the gradient of its layer's output, (samples, outputs, units).
    """

    whole: Tensors
    inputs: Tensors
    signals: Tensors


class _LinearTaps(TorchFunctionMode):
    """Records the inputs of linear layers, and adds a probe to their outputs to find the gradient.

    The weights are detached there, so a weight that still has a gradient is used elsewhere too.
    """

    def __init__(self, weights: Tensors, probes: Tensors) -> None:
        super().__init__()
        self.names = {id(weight): name for name, weight in weights.items()}
        self.probes, self.inputs = probes, Tensors()
        self.rows: Counter[str] = Counter()

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        is_linear = function is functional.linear and len(arguments) > 1
        name = self.names.get(id(arguments[1])) if is_linear else None
        if name is None:
            return function(*arguments, **(keywords or {}))
        inputs, weight, *others = arguments
        self.inputs[name] = inputs.flatten().clone()  # The module may change its own in place.
        self.rows[name] += inputs.numel() // inputs.shape[-1]
        outputs = function(inputs, weight.detach(), *others, **(keywords or {}))
        return outputs + self.probes[name]


class Jacobians:
    """Differentiates a module by its trainable parameters, having tried it on one sample.

    Attributes:
        parameters: Those that the outputs may depend on.
        factored: The names of the weights whose gradients come as two vectors.
        output_count: The entries of one sample's output.
        saved_bytes: About what autograd holds for one sample.
    """

    def __init__(self, module: nn.Module, sample: Tensor) -> None:
        self.module = module
        self.parameters = {n: p.detach() for n, p in module.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise InputError("The module has no trainable parameters, so it has no tangent kernel.")
        self.factored: list[str] = []
        self.is_batched = True
        self._survey(sample)
        try:
            self.of(sample[None], [0], [n for n in self.parameters if n not in self.factored], True)
        except RuntimeError:
            # `vmap` refuses a module that branches on its data, and some operations.
            self.is_batched, self.factored = False, []

    def of(
        self, samples: Tensor, outputs: Sequence[int], names: Sequence[str], with_factored: bool
    ) -> Gradients:
        """Return the gradients of some outputs by the parameters `names`, and the factored ones."""
        if not self.is_batched:
            return Gradients(self._one_by_one(samples, outputs, names), {}, {})
        tapped = {name: self.parameters[name] for name in self.factored if with_factored}
        chosen = {name: self.parameters[name] for name in names}

        def of_one(sample: Tensor) -> tuple[Tensors, Tensors, Tensors]:
            def run(values: Tensors, probes: Tensors) -> tuple[Tensor, Tensors]:
                with _LinearTaps(tapped, probes) as taps:
                    return self._outputs(values, sample)[list(outputs)], taps.inputs

            found, pull_back, inputs = vjp(run, chosen, _probes(tapped), has_aux=True)  # type: ignore[misc]
            whole, signals = vmap(pull_back)(torch.eye(len(outputs)).to(found))
            return {n: g.reshape(len(outputs), -1) for n, g in whole.items()}, inputs, signals

        return Gradients(*vmap(of_one)(samples))

    def _outputs(self, values: Tensors, sample: Tensor) -> Tensor:
        outputs = functional_call(self.module, self.parameters | values, (sample[None].clone(),))
        if not isinstance(outputs, Tensor) or not outputs.is_floating_point():
            raise InputError(
                f"The module must return one tensor of real numbers, not {type(outputs).__name__}. "
                "Wrap it in a module that picks the output."
            )
        return outputs.flatten()

    def _leaves(self, names: Sequence[str]) -> Tensors:
        return {name: self.parameters[name].detach().requires_grad_() for name in names}

    @torch.enable_grad()
    def _survey(self, sample: Tensor) -> None:
        """Find the outputs' number, the memory that a sample needs, and the factored weights."""
        leaves = self._leaves(list(self.parameters))
        matrices = {name: leaf for name, leaf in leaves.items() if leaf.ndim == 2}
        shared = {leaf.untyped_storage().data_ptr() for leaf in leaves.values()}
        self.saved_bytes = sample.nbytes

        def count(saved: Tensor) -> Tensor:
            self.saved_bytes += saved.nbytes * (saved.untyped_storage().data_ptr() not in shared)
            return saved.detach()

        probes = {name: probe.requires_grad_() for name, probe in _probes(matrices).items()}
        hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved)
        with hooks, _LinearTaps(matrices, probes) as taps:
            outputs = self._outputs(leaves, sample)
        self.output_count = len(outputs)
        if not outputs.requires_grad:
            raise InputError("The module's output does not depend on its trainable parameters.")
        gradients = torch.autograd.grad(outputs.sum(), list(leaves.values()), allow_unused=True)
        elsewhere = {name for name, g in zip(leaves, gradients, strict=True) if g is not None}
        self.factored = [n for n, rows in taps.rows.items() if rows == 1 and n not in elsewhere]

    @torch.enable_grad()
    def _one_by_one(self, samples: Tensor, outputs: Sequence[int], names: Sequence[str]) -> Tensors:
        leaves = self._leaves(names)
        found = {n: p.new_zeros(len(samples), len(outputs), p.numel()) for n, p in leaves.items()}
        for row, sample in enumerate(samples):
            values = self._outputs(leaves, sample)
            for column, output in enumerate(outputs if values.requires_grad else []):
                gradients = torch.autograd.grad(
                    values[output], list(leaves.values()), retain_graph=True, materialize_grads=True
                )
                for name, gradient in zip(leaves, gradients, strict=True):
                    found[name][row, column] = gradient.to_dense().flatten()
        return found


def _probes(weights: Tensors) -> Tensors:
    return {name: weight.new_zeros(len(weight)) for name, weight in weights.items()}
