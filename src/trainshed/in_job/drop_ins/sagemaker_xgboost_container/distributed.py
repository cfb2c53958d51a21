"""Training one XGBoost model on several hosts."""

from __future__ import annotations

import socket
import sys
from typing import Any, Callable, Sequence

from trainshed_job.builtin_xgboost import cluster, meeting
from trainshed_job.builtin_xgboost.errors import warn


def wait_hostname_resolution(sm_hosts: Sequence[str]) -> None:
    """Return once the name of each host resolves. Here that is so before any script starts."""
    for host in sm_hosts:
        socket.gethostbyname(host)


def rabit_run(
    exec_fun: Callable[..., Any],
    args: dict[str, Any],
    include_in_training: bool,
    hosts: Sequence[str],
    current_host: str,
    first_port: int | None = None,
    second_port: int | None = None,
    max_connect_attempts: int | None = None,
    connect_retry_timeout: float = 10,
    update_rabit_args: bool = False,
) -> None:
    """Call `exec_fun(**args)` with XGBoost connected to the other hosts that take part. Any other host exits with 0.

    `update_rabit_args` adds `is_master` to the arguments. The two settings for retries are not needed here.
    """
    port = first_port or cluster.FIRST_PORT
    takes_part = meeting.exchange(sorted(hosts), current_host, port, bool(include_in_training))
    members = sorted(host for host in hosts if takes_part[host])
    if not members:
        raise RuntimeError("No host has training data.")
    if not include_in_training:
        warn(f"{current_host} takes no part in the training.")
        sys.exit(0)
    if update_rabit_args:
        args["is_master"] = current_host == members[0]
    with cluster.connected(members, current_host, second_port or port + 1):
        exec_fun(**args)
