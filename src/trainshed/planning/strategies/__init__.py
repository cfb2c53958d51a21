"""From hosts to processes. A strategy is arithmetic: it starts nothing and knows no engine."""

import math
from collections.abc import Mapping, Sequence

from trainshed.core.plan import Host, Process
from trainshed.core.spec import JobSpec
from trainshed.planning.strategies import peers
from trainshed.planning.strategies.placeholders import fill_placeholders
from trainshed.planning.strategies.slots import Slot, Strategy


def of(spec: JobSpec) -> Strategy:
    """The strategy of the job's `distribution`."""
    if spec.distribution in peers.STRATEGIES:
        return peers.STRATEGIES[spec.distribution]
    from trainshed.planning.strategies import parameter_servers  # a plain job does without

    if spec.framework_name == "mxnet":
        return parameter_servers.MXNET
    return parameter_servers.STRATEGIES[spec.distribution]


def processes_per_host(spec: JobSpec, gpus: int) -> int:
    """How many ranks run on a host with this many GPUs."""
    if spec.processes_per_host:
        return spec.processes_per_host
    return gpus if gpus and of(spec).rank_per_gpu else 1


def ports_per_host(spec: JobSpec, gpus: int) -> int:
    """How many ports a host needs: one for each rank; with servers, also one for a chief and one for each server."""
    ranks = processes_per_host(spec, gpus)
    if spec.distribution in peers.STRATEGIES:
        return ranks
    fewest_hosts = spec.min_hosts or spec.hosts
    servers = math.ceil((spec.servers or 1) / fewest_hosts)
    return ranks + 1 + servers


def framework_parameters(spec: JobSpec) -> dict[str, object]:
    """The reserved hyperparameters that the SDK would add."""
    strategy = of(spec)
    parameters: dict[str, object] = {strategy.switch: True} if strategy.switch else {}
    if spec.distribution == "mpi" and spec.processes_per_host:
        parameters["sagemaker_mpi_num_of_processes_per_host"] = spec.processes_per_host
    return parameters


def place(spec: JobSpec, command: Sequence[str], hosts: Sequence[Host]) -> dict[str, list[Process]]:
    """The processes of each host, by its name. Each rank runs `command`, followed by the job's `args`."""
    strategy = of(spec)
    first = _first_slot(spec, hosts)
    placed: dict[str, list[Process]] = {host.name: [] for host in hosts}
    ranks = 1 if strategy.runs_script_once else first.world_size
    for rank in range(ranks):
        slot = first._replace(rank=rank)
        argv = [*command, *_arguments(strategy, slot)]
        variables = _texts(strategy.variables(slot))
        placed[slot.host.name].append(Process(rank, argv, variables, uses_mpi=strategy.uses_mpi))
    for server in strategy.servers(first):
        process = Process(None, server.argv, _texts(server.variables), awaited=False, role=server.role)
        placed[server.host.name].append(process)
    return placed


def files(spec: JobSpec, hosts: Sequence[Host]) -> dict[str, str]:
    """The texts that the distribution needs in each host's tree, by their paths."""
    return of(spec).files(_first_slot(spec, hosts))


def _first_slot(spec: JobSpec, hosts: Sequence[Host]) -> Slot:
    return Slot(spec, hosts, processes_per_host(spec, len(hosts[0].gpus)), 0)


def _arguments(strategy: Strategy, slot: Slot) -> Sequence[str]:
    """The job's `args` for one rank. A job without the training toolkit has no placeholders."""
    if not slot.spec.gets_toolkit_settings:
        return slot.spec.args
    known = {"rank": slot.rank, "world_size": slot.world_size, "host": slot.host.name} | strategy.placeholders(slot)
    return fill_placeholders(slot.spec.args, **known)


def _texts(variables: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}
