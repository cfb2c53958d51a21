"""The wrappers that the faces put around a framework's functions."""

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
    if (original := getattr(owner, name, None)) is None or hasattr(original, _MARK):
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(wrapper, _MARK, True)
    setattr(owner, name, wrapper)


def before(action: Callable[..., object]) -> Callable[..., Any]:
    """`action` is given the first argument."""
    action = guarded(action)

    def around(original: Callable[..., Any], first: Any, /, *args: Any, **kwargs: Any) -> Any:
        action(first)
        return original(first, *args, **kwargs)

    return around


def is_timing() -> bool:
    return _is_timing


def holds_up_steps() -> bool:
    """Whether what this thread now waits for is time that the steps lose, and is not being counted already."""
    return not _is_timing and threading.get_ident() == ledger.thread


def timed(kind: str, cpu: Callable[[], float] = float) -> Callable[..., Any]:
    def around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        global _is_timing  # noqa: PLW0603
        if not holds_up_steps():
            return original(*args, **kwargs)
        _is_timing, began, cpu_before = True, time.perf_counter(), cpu()
        try:
            return original(*args, **kwargs)
        finally:
            _is_timing = False
            ledger.add(kind, time.perf_counter() - began, cpu() - cpu_before)

    return around


def fetching(framework: str, cpu: Callable[[], float]) -> Callable[..., Any]:
    """For an iterator's `__next__`. Where nothing else marks the steps, a step is one turn of the loop."""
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
    if is_first := _MARK not in vars(iterator):
        vars(iterator)[_MARK] = True
        ledger.turn()
    elif ledger.use(LOOP) and _loops.is_next(iterator):
        ledger.step(framework)
    return is_first


@guarded
def _note_batch(batch: Any) -> None:
    """The largest counts, since validation often goes row by row."""
    if type(batch).__name__ == "_OptionalImpl":  # TensorFlow's
        batch = batch.get_value() if batch.has_value() else None
    while isinstance(batch, (list, tuple, Mapping)) and batch:
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    shape: Any = getattr(batch, "shape", ())
    if getattr(shape, "rank", 0) is not None and len(shape):
        ledger.batch = max(ledger.batch, int(shape[0] or 0))
