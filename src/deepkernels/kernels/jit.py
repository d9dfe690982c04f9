"""The ways in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds and nothing else that changes results.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_LEAN = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile a function that Python calls, cached on disk wherever Numba can write."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls and that allocates nothing.

    It counts no references, since threads would fight over the counters of the arrays they share.
    """
    return cast(Function, numba.njit(**_LEAN, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `inner`, and copied into each caller."""
    return cast(Function, numba.njit(forceinline=True, **_LEAN, **_OPTIONS)(function))
