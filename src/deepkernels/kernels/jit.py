"""The ways in which this package compiles a function, and the cache of the results on disk."""

import ast
import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, serialize

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds and nothing else that changes results.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_LEAN = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Numba would compile a function again for each literal argument, and this hides the literal.
plain_int = cast(Callable[[int], int], np.int64)
_ROOT = Path(__file__).parents[2]


@cache
def _imported_files(source: Path) -> list[Path]:
    """Return the files of `kernels` that a source file imports from."""
    names = [
        name
        for node in ast.parse(source.read_bytes()).body
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(str(__package__))
        for name in (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
    ]
    paths = (_ROOT / f"{name.replace('.', '/')}.py" for name in names)
    return [path for path in paths if path.exists()]


@cache
def _sources_digest(source: Path) -> str:
    """Hash a file with every file of `kernels` that its compiled code can draw on."""
    files = [source]
    for file in files:
        files += [path for path in dict.fromkeys(_imported_files(file)) if path not in files]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code still unpickles, and would then crash or give wrong numbers."""

    def reduce(self, cres: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(cres))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, content = payload
        if hashlib.sha256(content).digest() != checksum:
            raise ValueError("The compiled code does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(content))


class _Cache(caching.FunctionCache):
    """Numba's cache, which alone would notice changes only in the function's own file."""

    _impl_class = _Checksummed

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = _sources_digest(Path(inspect.getfile(function)))

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return *super()._index_key(sig, codegen), self._sources

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only means compiling again next time.
            super().save_overload(sig, data)


def compiled(function: Function) -> Function:
    """Compile a function that Python calls, cached on disk wherever Numba can write."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # There is no folder to write to, or no source to read.
        dispatcher._cache = _Cache(function)  # noqa: SLF001 (Numba has no public hook)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls and that allocates nothing.

    It counts no references, since threads would fight over the counters of the arrays they share.
    """
    return cast(Function, numba.njit(**_LEAN, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `inner`, and copied into each caller."""
    return cast(Function, numba.njit(forceinline=True, **_LEAN, **_OPTIONS)(function))
