"""The package's errors and warnings, and the argument checks that raise them."""

import math
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from deepkernels.runtime.text import printable


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message names the cause and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DataWarning(UserWarning):
    """The data was used, but something in it deserves a look."""


class MissingExtraError(ImportError):
    """A feature needs one of the package's optional extras."""


def warn(message: str) -> None:
    warnings.warn(printable(message), DataWarning, stacklevel=3)


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name}, which comes with the [{extra}] extra. "
            f'In a clone of deepkernels, run: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {listed(choices, 20)}, not {value!r}.")


def check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_number(name: str, value: object, least: float = 0, *, strict: bool = False) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if not math.isfinite(number) or number < least or (strict and number == least):
        bound = "above" if strict else "of at least"
        raise InputError(f"{name} must be a finite number {bound} {least}, not {value!r}.")


def listed(items: Iterable[object], most: int = 5) -> str:
    """Return the first few items as text for a message."""
    texts = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
