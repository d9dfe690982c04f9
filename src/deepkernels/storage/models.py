"""`save` and `load`."""

from typing import Any

from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import PathLike
from deepkernels.storage import container
from deepkernels.storage.objects import type_name


def save(model: Any, path: PathLike) -> None:
    """Write an estimator, a kernel or an architecture to one safetensors file, atomically.

    A kernel model contains its training rows: share the file only where you could share those.
    """
    if type_name(model) is None:
        raise InputError(
            f"A {type(model).__name__} cannot be saved: only deepkernels' own estimators, kernels "
            "and architectures can. Use joblib for others."
        )
    container.write(path, model)


def load(path: PathLike) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in the file is run.

    Raises:
        InputError: If the file is damaged, foreign, or from a newer release.
    """
    model = container.read(path)
    if type_name(model) is None:
        raise InputError(f"{path} is a training checkpoint, not a model.")
    return model
