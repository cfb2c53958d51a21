"""Strategies with parameter servers.

A host's ports go first to its ranks, then to a chief or scheduler, then to its servers.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from trainshed.core.plan import Host
from trainshed.planning.strategies.slots import Server, Slot, Strategy

CLUSTER_FILE = "input/config/cluster.json"

_SWITCH = "sagemaker_parameter_server_enabled"
_TENSORFLOW_SERVER = ["python", "-m", "trainshed_job.tensorflow_server"]
_MXNET_SERVER = ["python", "-c", "import mxnet"]  # in any role but a worker's, the import serves
_NO_GPU: dict[str, object] = {"CUDA_VISIBLE_DEVICES": ""}


class _Task(NamedTuple):
    host: Host
    port: int

    @property
    def address(self) -> str:
        return f"{self.host.reachable_as}:{self.host.free_ports[self.port]}"


_Cluster = dict[str, list[_Task]]


def _workers(slot: Slot) -> list[_Task]:
    return [_Task(host, port) for host in slot.hosts for port in range(slot.per_host)]


def _servers(slot: Slot, count: int) -> list[_Task]:
    turns = (divmod(index, len(slot.hosts)) for index in range(count))
    return [_Task(slot.hosts[host], slot.per_host + 1 + turn) for turn, host in turns]


def _addresses(cluster: _Cluster) -> dict[str, list[str]]:
    return {kind: [task.address for task in tasks] for kind, tasks in cluster.items()}


def _tf_config(cluster: _Cluster, kind: str, index: int) -> dict[str, object]:
    config = {"cluster": _addresses(cluster), "environment": "cloud", "task": {"index": index, "type": kind}}
    hosts = dict.fromkeys(task.host.reachable_as for tasks in cluster.values() for task in tasks)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": ",".join(hosts)}  # gRPC would obey http_proxy


def _parameter_servers(cluster: _Cluster) -> Iterator[Server]:
    for index, task in enumerate(cluster["ps"]):
        yield Server(task.host, f"ps-{index}", _TENSORFLOW_SERVER, _tf_config(cluster, "ps", index) | _NO_GPU)


def _sagemakers_cluster(slot: Slot) -> _Cluster:
    master, *workers = _workers(slot)
    return {"master": [master], "ps": _servers(slot, len(slot.hosts)), "worker": workers}


def _sagemakers_variables(slot: Slot) -> dict[str, object]:
    kind, index = ("worker", slot.rank - 1) if slot.rank else ("master", 0)
    return _tf_config(_sagemakers_cluster(slot), kind, index) if len(slot.hosts) > 1 else {}


def _plain_cluster(slot: Slot) -> _Cluster:
    return {"ps": _servers(slot, slot.spec.servers or 1), "worker": _workers(slot)}


def _cluster_placeholders(slot: Slot) -> dict[str, object]:
    lists = {f"{kind}_hosts": ",".join(tasks) for kind, tasks in _addresses(_plain_cluster(slot)).items()}
    return {"cluster_file": f"{slot.host.root}/{CLUSTER_FILE}", **lists}


def _coordinated_cluster(slot: Slot) -> _Cluster:
    return {"chief": [_Task(slot.hosts[0], slot.per_host)], **_plain_cluster(slot)}


def _coordinated(slot: Slot, kind: str) -> dict[str, object]:
    """The chief counts its own GPUs to learn how many a worker has, so it shares the first worker's."""
    settings = {"GRPC_FAIL_FAST": "use_caller", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return _tf_config(_coordinated_cluster(slot), kind, slot.rank) | slot.own_gpus | settings


def _coordinated_servers(slot: Slot) -> Iterator[Server]:
    yield from _parameter_servers(_coordinated_cluster(slot))
    for worker in (slot._replace(rank=rank) for rank in range(slot.world_size)):
        yield Server(worker.host, f"worker-{worker.rank}", _TENSORFLOW_SERVER, _coordinated(worker, "worker"))


def _dmlc(slot: Slot, role: str, host: Host) -> dict[str, object]:
    first, settings = slot.hosts[0], slot.spec.hyperparameters
    return {
        "DMLC_ROLE": role,
        "DMLC_NUM_WORKER": len(slot.hosts),
        "DMLC_NUM_SERVER": len(slot.hosts),
        "DMLC_PS_ROOT_URI": first.address_in_job,
        "DMLC_PS_ROOT_PORT": settings.get("_ps_port", first.free_ports[slot.per_host]),
        "DMLC_NODE_HOST": host.address_in_job,  # it would listen on the machine's outer interface
        "PS_VERBOSE": settings.get("_ps_verbose", 0),
    }


def _mxnet_servers(slot: Slot) -> Iterator[Server]:
    yield Server(slot.hosts[0], "scheduler", _MXNET_SERVER, _dmlc(slot, "scheduler", slot.hosts[0]))
    for index, host in enumerate(slot.hosts):
        yield Server(host, f"server-{index}", _MXNET_SERVER, _dmlc(slot, "server", host))


MXNET = Strategy(lambda slot: _dmlc(slot, "worker", slot.host), _SWITCH, servers=_mxnet_servers)
STRATEGIES: dict[str | None, Strategy] = {
    "parameter_server": Strategy(
        _sagemakers_variables,
        _SWITCH,
        servers=lambda slot: _parameter_servers(_sagemakers_cluster(slot)) if len(slot.hosts) > 1 else (),
    ),
    "tf_cluster": Strategy(
        lambda slot: _tf_config(_plain_cluster(slot), "worker", slot.rank) | slot.own_gpus,
        rank_per_gpu=True,
        servers=lambda slot: _parameter_servers(_plain_cluster(slot)),
        placeholders=_cluster_placeholders,
        files=lambda slot: {CLUSTER_FILE: json.dumps(_addresses(_plain_cluster(slot)))},
    ),
    "tf_coordinator": Strategy(
        lambda slot: _coordinated(slot, "chief"), runs_script_once=True, servers=_coordinated_servers
    ),
}
