"""The wrappers that the probe puts around a framework's functions.

Each is a function `around(original, *args, **kwargs)`, which calls the original and returns its result. Its own
parameters begin with an underscore, so that they take none of the original's keywords; Python 3.7 has no `/`.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, Callable

from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import INPUT, LOOP, Leader, ledger

_MARK = "_trainshed_probe"

_is_timing = False  # only the outermost of nested calls counts
_loops = Leader()


def wrap(module: str, path: str, around: Callable[..., Any]) -> None:
    """Have `around(original, *args)` called in place of a function, if this version of the framework has it."""
    *owners, name = path.split(".")
    owner: Any = sys.modules.get(module)
    for part in owners:
        owner = getattr(owner, part, None)
    original = getattr(owner, name, None)
    if original is None or hasattr(original, _MARK):
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(wrapper, _MARK, True)
    setattr(owner, name, wrapper)


def before(action: Callable[..., object]) -> Callable[..., Any]:
    """A wrapper that first calls `action` with the call's first argument."""
    action = guarded(action)

    def around(_original: Callable[..., Any], _first: Any, *args: Any, **kwargs: Any) -> Any:
        action(_first)
        return _original(_first, *args, **kwargs)

    return around


def is_timing() -> bool:
    """Whether a `timed` call is under way, and so counts the present time already."""
    return _is_timing


def holds_up_steps() -> bool:
    """Whether what this thread now waits for is time that the steps lose, and is not being counted already."""
    return not _is_timing and threading.get_ident() == ledger.thread


def timed(kind: str, cpu: Callable[[], float] = lambda: 0.0) -> Callable[..., Any]:
    """A wrapper that adds a call's time to the ledger as this kind, with the CPU time that the clock `cpu` shows."""

    def around(_original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        global _is_timing  # noqa: PLW0603
        if not holds_up_steps():
            return _original(*args, **kwargs)
        _is_timing = True
        began = time.perf_counter()
        cpu_before = cpu()
        try:
            return _original(*args, **kwargs)
        finally:
            _is_timing = False
            ledger.add(kind, time.perf_counter() - began, cpu() - cpu_before)

    return around


def fetching(framework: str, cpu: Callable[[], float]) -> Callable[..., Any]:
    """A wrapper for an iterator's `__next__`. Where nothing else marks the steps, each fetch ends one."""
    waiting = timed(INPUT, cpu)

    def around(original: Callable[..., Any], iterator: Any) -> Any:
        if not holds_up_steps():
            return original(iterator)
        is_first = _before_fetch(iterator, framework)
        batch = waiting(original, iterator)
        if is_first:
            _note_batch(batch)
        return batch

    return around


@guarded
def _before_fetch(iterator: Any, framework: str) -> bool:
    """End the step before this fetch, if loops mark the steps. Returns whether it is the iterator's first fetch."""
    is_first = _MARK not in vars(iterator)
    if is_first:
        vars(iterator)[_MARK] = True
        ledger.note_other_work()
    elif ledger.use(LOOP) and _loops.ends_step(iterator):
        ledger.step(framework)
    return is_first


@guarded
def _note_batch(batch: Any) -> None:
    """Note how many rows a batch has. The largest counts, since validation often goes row by row."""
    if type(batch).__name__ == "_OptionalImpl":  # TensorFlow's
        batch = batch.get_value() if batch.has_value() else None
    while isinstance(batch, (list, tuple, Mapping)) and batch:
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    shape: Any = getattr(batch, "shape", ())
    if getattr(shape, "rank", 0) is not None and len(shape):
        ledger.batch = max(ledger.batch, int(shape[0] or 0))
