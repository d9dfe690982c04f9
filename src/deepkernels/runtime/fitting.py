"""Refits that happen wholly or not at all."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def fitted_attributes(estimator: object) -> list[str]:
    """Return the names that `fit` has set: by scikit-learn's convention, those that end in `_`."""
    return [name for name in vars(estimator) if name.endswith("_") and not name.startswith("_")]


def atomic_fit(fit: Method) -> Method:
    """Make `fit` start from nothing, and put the earlier model back if it fails or is stopped.

    With `warm_start` set, the earlier attributes stay; `fit` must replace them, not change them.
    """

    @functools.wraps(fit)
    def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
        earlier = dict(vars(self))
        try:
            if not getattr(self, "warm_start", False):
                for name in fitted_attributes(self):
                    delattr(self, name)
            return fit(self, *arguments, **keywords)
        except BaseException:
            self.__dict__ = earlier
            raise

    return cast(Method, guarded)
