"""Connects hosts through XGBoost's own collectives, whose API has changed in 1.0, 1.6, 1.7 and 2.1."""

from __future__ import annotations

import importlib
import importlib.util
import os
import socket
from contextlib import contextmanager
from typing import Any, Iterator, Sequence

import numpy
import xgboost

from trainshed_job.builtin_xgboost import meeting
from trainshed_job.builtin_xgboost.image import RELEASE

FIRST_PORT = 9099  # where all hosts meet. Those with data meet again on the next

_SUM = 2  # XGBoost's number for that reduction
_HAS_NATIVE_TRACKER = RELEASE >= (2, 1)
_HAS_COLLECTIVE = RELEASE >= (1, 7)
_collective: Any = importlib.import_module("xgboost.collective" if _HAS_COLLECTIVE else "xgboost.rabit")


@contextmanager
def connected(hosts: Sequence[str], current_host: str, port: int = FIRST_PORT + 1) -> Iterator[None]:
    """Within this, XGBoost trains one model on the data of all these hosts. The first of them runs the tracker."""
    if len(hosts) == 1:
        yield
        return
    tracker = _start_tracker(hosts) if current_host == hosts[0] else None
    settings = meeting.exchange(hosts, current_host, port, tracker and _settings_of(tracker))[hosts[0]]
    task = f"{hosts.index(current_host):03}"  # ranks are given in the order of these texts
    settings["dmlc_task_id" if _HAS_NATIVE_TRACKER else "DMLC_TASK_ID"] = task
    if _HAS_COLLECTIVE:
        _collective.init(**settings)
    else:
        _collective.init([f"{name}={value}".encode() for name, value in settings.items()])
    yield
    # After an error the others are still at work, and taking leave of them would wait for ever.
    _collective.finalize()
    if tracker and _HAS_NATIVE_TRACKER:
        tracker.wait_for()
    elif tracker:
        tracker.thread.join()


def is_distributed() -> bool:
    """Whether this host is connected to others."""
    return _collective.get_world_size() > 1


def total(values: Any) -> Any:
    """The sum of an array over all connected hosts."""
    if not is_distributed():
        return values
    return _collective.allreduce(numpy.array(values).ravel(), _SUM).reshape(values.shape)


def from_first_host(content: bytes) -> bytes:
    """The bytes that one host gives, where all the others give none."""
    (length,) = total(numpy.array([len(content)]))
    if not length:
        return b""
    return total(numpy.frombuffer(content.ljust(length, b"\0"), numpy.uint8)).tobytes()


def end_round(booster: xgboost.Booster) -> None:
    """Let XGBoost before 1.3 forget a round's messages, which it otherwise keeps for a host that might restart."""
    if RELEASE < (1, 3) and is_distributed():
        booster.save_rabit_checkpoint()


def _start_tracker(hosts: Sequence[str]) -> Any:
    """Start the server that tells the hosts of one another."""
    addresses = [socket.gethostbyname(host) for host in hosts]
    module = _tracker_module()
    if _HAS_NATIVE_TRACKER:
        tracker = module.RabitTracker(n_workers=len(hosts), host_ip=addresses[0], sortby="task")
        tracker.start()
        return tracker
    _use_addresses(module, addresses)
    tracker = module.RabitTracker(addresses[0], len(hosts))
    tracker.start(len(hosts))
    return tracker


def _tracker_module() -> Any:
    if RELEASE >= (1, 0):
        return importlib.import_module("xgboost.tracker")
    # In 0.90 it is a file among the package's sources.
    path = os.path.join(os.path.dirname(xgboost.__file__), "dmlc-core/tracker/dmlc_tracker/tracker.py")
    spec: Any = importlib.util.spec_from_file_location("dmlc_tracker", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _use_addresses(module: Any, addresses: Sequence[str]) -> None:
    """Have a tracker in Python give out the hosts' own addresses.

    It would take the address that a host connects from. On one machine that is 127.0.0.1 for all, where none listens.
    """
    name = "WorkerEntry" if hasattr(module, "WorkerEntry") else "SlaveEntry"
    entry_class: Any = getattr(module, name)

    class Entry(entry_class):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            task = getattr(self, "task_id", None) or self.jobid
            self.host = addresses[int(task)]

    setattr(module, name, Entry)


def _settings_of(tracker: Any) -> dict[str, Any]:
    """What a host needs to find the tracker."""
    method = next(name for name in ("worker_args", "worker_envs", "slave_envs") if hasattr(tracker, name))
    return getattr(tracker, method)()
