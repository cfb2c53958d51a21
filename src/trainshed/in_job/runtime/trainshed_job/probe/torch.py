"""PyTorch: a step ends with the optimizer's, and input comes from a DataLoader."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable

from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import INPUT, OPTIMIZER, SAVE, Leader, ledger
from trainshed_job.probe.wrapping import before, fetching, timed, wrap

_LOADING = "torch.utils.data.dataloader"

_optimizers = Leader()
_workers: set[int] = set()


def attach(torch: ModuleType) -> None:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def outside_compiler(around: Callable[..., Any]) -> Callable[..., Any]:
        return lambda original, /, *a, **k: original(*a, **k) if is_compiling() else around(original, *a, **k)

    def after_step(optimizer: Any, *_: object) -> None:
        if not is_compiling():
            _count(optimizer)

    wrap(_LOADING, "DataLoader.__iter__", _start_loading)
    wrap(_LOADING, "_BaseDataLoaderIter.__next__", fetching("torch", time.thread_time))
    wrap("torch.nn", "Module.eval", outside_compiler(before(lambda _: ledger.turn())))
    wrap("torch.serialization", "save", timed(SAVE))
    if hasattr(torch, "serialization"):  # a script's own module may have this name
        vars(torch)["save"] = torch.serialization.save
        if register := _step_hooks():
            register(after_step)


def _step_hooks() -> Any:
    """From PyTorch 2 on."""
    return getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)


@guarded
def _count(optimizer: Any) -> None:
    if ledger.use(OPTIMIZER) and _optimizers.is_next(optimizer):
        ledger.step("torch")


def _start_loading(original: Callable[..., Any], loader: Any) -> Any:
    iterator = timed(INPUT)(original, loader)
    _note_workers(iterator)
    return iterator


@guarded
def _note_workers(iterator: Any) -> None:
    ledger.turn()
    if workers := getattr(iterator, "_workers", None):
        _workers.update(worker.pid for worker in workers)
        ledger.workers_cpu_s = _workers_cpu_s


def _workers_cpu_s() -> float:
    """Those that have ended are among the children that were waited for."""
    times, ticks = os.times(), 0
    for pid in list(_workers):
        _workers.remove(pid)
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            ticks += sum(map(int, file.read().rpartition(b")")[2].split()[11:13]))
            _workers.add(pid)
    return times.children_user + times.children_system + ticks / os.sysconf("SC_CLK_TCK")
