"""Keeps the probe's own errors from reaching the script."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_errors: list[str] = []


def guarded(function: F) -> F:
    """Decorate a function so that its error becomes a warning. After one, all such functions only return None."""

    @functools.wraps(function)
    def wrapper(*args: Any) -> Any:
        if _errors:
            return None
        try:
            return function(*args)
        except Exception as error:
            _errors.append(f"{type(error).__name__}: {error}")
            print(f"trainshed: warning: steps are no longer profiled ({_errors[0]})", file=sys.stderr)
            return None

    return cast(F, wrapper)
