"""`horovod.run`, which calls a function on several ranks, in new processes on this host."""

from __future__ import annotations

import functools
import importlib.util
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from horovod.runner import ranks, task

_PACKAGES = ("mpi4py", "cloudpickle")
_HOST_AND_SLOTS = re.compile(r"([\w.-]+)(?:\s*:\s*|\s+slots\s*=\s*)([1-9]\d*)")
# Horovod's other arguments, which tune or choose machinery that we do not have.
_IGNORED = """
    min_num_proc max_num_proc min_np max_np slots reset_limit cooldown_range start_timeout ssh_port ssh_identity_file
    disable_cache output_filename verbose use_gloo use_mpi mpi_args network_interface network_interfaces
""".split()  # noqa: SIM905


def run(
    func: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    *,
    hosts: str | None = None,
    hostfile: str | None = None,
    host_discovery_script: str | None = None,
    executable: str | None = None,
    np: int | None = None,
    **options: Any,
) -> list[Any]:
    """Call `func(*args, **kwargs)` on `num_proc` ranks, and return a list of their results in the order of the ranks.

    If a rank fails, the others are ended, and a `RuntimeError` names it. `np` is the older name of `num_proc`.
    """
    count = num_proc if np is None else np
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"num_proc must be a whole number from 1 up, not {count!r}.")
    if host_discovery_script:
        raise NotImplementedError("host_discovery_script is not supported. Use `trainshed run --min-hosts N` on Ray.")
    _check_hosts(count, hosts, hostfile)
    _check_job()
    _report_ignored(options)
    import cloudpickle  # type: ignore[import-not-found]  # `_check_job` has the better error for a job that lacks it

    call = cloudpickle.dumps(functools.partial(func, *args, **(kwargs or {})))
    with tempfile.TemporaryDirectory(prefix="horovod-run-") as name:
        folder = Path(name)
        task.call_file(folder).write_bytes(pickle.dumps((sys.path, call)))
        ranks.run_to_end(executable or sys.executable, count, folder)
        return [pickle.loads(task.result_file(folder, rank).read_bytes()) for rank in range(count)]


def _check_job() -> None:
    """Raise unless this process is its job's only rank, and has the packages that new ranks need."""
    size = os.environ.get("OMPI_COMM_WORLD_SIZE", "1")
    if size != "1":
        raise RuntimeError(
            f"horovod.run starts its own ranks, and this process is one of {size} already."
            " Call the function directly, or give the job one host and --processes-per-host 1."
        )
    missing = [name for name in _PACKAGES if not importlib.util.find_spec(name)]
    if missing:
        raise ModuleNotFoundError(
            f"horovod.run needs {' and '.join(missing)}. Give the job --distribution mpi --processes-per-host 1."
        )


def _check_hosts(count: int, hosts: str | None, hostfile: str | None) -> None:
    """Raise unless all the hosts that are named are this one, and have enough slots."""
    if hosts and hostfile:
        raise ValueError("Give hosts or hostfile, not both.")
    if hostfile:
        entries = [line.partition("#")[0] for line in Path(hostfile).read_text("utf-8-sig").splitlines()]
    else:
        entries = (hosts or f"localhost:{count}").split(",")
    slots = sum(_slots(entry.strip()) for entry in entries if entry.strip())
    if slots < count:
        raise ValueError(f"num_proc is {count}, but the hosts have only {slots} slots.")


def _slots(entry: str) -> int:
    """The slots of an entry such as `localhost:4`, which must name this host."""
    match = _HOST_AND_SLOTS.fullmatch(entry)
    if not match:
        raise ValueError(f'"{entry}" is not a host with its slots. Write localhost:4, or localhost slots=4.')
    host, slots = match.groups()
    own_names = ("localhost", os.uname().nodename, os.environ.get("SM_CURRENT_HOST"))
    if host not in own_names and not re.fullmatch(r"127\.[\d.]+", host):
        raise ValueError(
            f'horovod.run starts ranks on this host only, and "{host}" is another.'
            " For several hosts, call the function directly in a job with --distribution mpi."
        )
    return int(slots)


def _report_ignored(options: Mapping[str, Any]) -> None:
    """Say which of the arguments have no effect. Raises for one that Horovod does not have either."""
    for name in options:
        if name not in _IGNORED:
            raise TypeError(f"run() got an unexpected keyword argument {name!r}")
    given = [name for name, value in options.items() if value]
    if given:
        print(f"trainshed: these arguments of horovod.run have no effect here: {', '.join(given)}", file=sys.stderr)
