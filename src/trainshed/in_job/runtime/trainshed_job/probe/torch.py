"""The probe's wrappers on PyTorch. A step ends with the optimizer's, and input comes from a DataLoader."""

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
_CPU_TICKS = slice(11, 13)  # utime and stime, among the fields of /proc/PID/stat that follow the name

_optimizers = Leader()
_workers: set[int] = set()  # the pids of the DataLoaders' processes


def attach(torch: ModuleType) -> None:
    """Wrap the DataLoader, `eval` and `save`, and hook the step of every optimizer."""
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def outside_compiler(around: Callable[..., Any]) -> Callable[..., Any]:
        """The wrapper, passed by while `torch.compile` traces, so that the probe stays out of its graph."""

        def unless_compiling(_original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return _original(*args, **kwargs)
            return around(_original, *args, **kwargs)

        return unless_compiling

    def after_step(optimizer: Any, *_: object) -> None:
        if not is_compiling():
            _count_step(optimizer)

    wrap(_LOADING, "DataLoader.__iter__", _start_loading)
    wrap(_LOADING, "_BaseDataLoaderIter.__next__", fetching("torch", time.thread_time))
    wrap("torch.nn", "Module.eval", outside_compiler(before(lambda _: ledger.note_other_work())))
    wrap("torch.serialization", "save", timed(SAVE))
    if hasattr(torch, "serialization"):  # a script's own module may have this name
        vars(torch)["save"] = torch.serialization.save
        register = _step_hook_registrar()
        if register:
            register(after_step)


def _step_hook_registrar() -> Any:
    """The function that registers a hook after every optimizer's step. None before PyTorch 2."""
    return getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)


@guarded
def _count_step(optimizer: Any) -> None:
    """End a step, if this optimizer is the one that marks them."""
    if ledger.use(OPTIMIZER) and _optimizers.ends_step(optimizer):
        ledger.step("torch")


def _start_loading(original: Callable[..., Any], loader: Any) -> Any:
    """Begin a DataLoader's epoch. The start of its workers counts as waiting for input."""
    iterator = timed(INPUT)(original, loader)
    _note_workers(iterator)
    return iterator


@guarded
def _note_workers(iterator: Any) -> None:
    """Note that an epoch begins, and which processes load its data."""
    ledger.note_other_work()
    workers = getattr(iterator, "_workers", None)
    if workers:
        _workers.update(worker.pid for worker in workers)
        ledger.workers_cpu_s = _workers_cpu_s


def _workers_cpu_s() -> float:
    """The CPU time of the DataLoaders' workers. Those that have ended are among the children that were waited for."""
    times = os.times()
    ticks = 0
    for pid in list(_workers):
        _workers.remove(pid)  # it is put back if it still runs
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[_CPU_TICKS]))
            _workers.add(pid)
    return times.children_user + times.children_system + ticks / os.sysconf("SC_CLK_TCK")
