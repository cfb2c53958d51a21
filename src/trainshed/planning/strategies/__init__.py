"""From hosts to processes. A strategy is arithmetic: it starts nothing and knows no engine."""

from collections.abc import Mapping, Sequence

from trainshed.core.plan import Host, Process
from trainshed.core.spec import JobSpec
from trainshed.planning.strategies import peers
from trainshed.planning.strategies.placeholders import fill_placeholders
from trainshed.planning.strategies.slots import Slot, Strategy


def of(spec: JobSpec) -> Strategy:
    if spec.distribution in peers.STRATEGIES:
        return peers.STRATEGIES[spec.distribution]
    from trainshed.planning.strategies import served

    return served.MXNET if spec.framework_name == "mxnet" else served.STRATEGIES[spec.distribution]


def processes_per_host(spec: JobSpec, gpus: int) -> int:
    return spec.processes_per_host or (gpus if of(spec).rank_per_gpu else 0) or 1


def ports_per_host(spec: JobSpec, gpus: int) -> int:
    """One for each rank; with servers, also one for a chief, and one for each server."""
    servers = (
        0 if spec.distribution in peers.STRATEGIES else 1 + -(-(spec.servers or 1) // (spec.min_hosts or spec.hosts))
    )
    return processes_per_host(spec, gpus) + servers


def framework_parameters(spec: JobSpec) -> dict[str, object]:
    """The reserved hyperparameters that the SDK would add."""
    strategy = of(spec)
    parameters: dict[str, object] = {strategy.switch: True} if strategy.switch else {}
    if spec.distribution == "mpi" and spec.processes_per_host:
        parameters["sagemaker_mpi_num_of_processes_per_host"] = spec.processes_per_host
    return parameters


def place(spec: JobSpec, command: Sequence[str], hosts: Sequence[Host]) -> dict[str, list[Process]]:
    """The processes of each host."""
    strategy, first = of(spec), _first_slot(spec, hosts)
    placed: dict[str, list[Process]] = {host.name: [] for host in hosts}
    for rank in range(1 if strategy.runs_script_once else first.world_size):
        slot = first._replace(rank=rank)
        known = {"rank": rank, "world_size": slot.world_size, "host": slot.host.name} | strategy.placeholders(slot)
        argv = [*command, *(fill_placeholders(spec.args, **known) if spec.toolkit else spec.args)]
        placed[slot.host.name].append(Process(rank, argv, _texts(strategy.variables(slot)), uses_mpi=strategy.uses_mpi))
    for host, role, argv, variables in strategy.servers(first):
        placed[host.name].append(Process(None, argv, _texts(variables), awaited=False, role=role))
    return placed


def files(spec: JobSpec, hosts: Sequence[Host]) -> dict[str, str]:
    return of(spec).files(_first_slot(spec, hosts))


def _first_slot(spec: JobSpec, hosts: Sequence[Host]) -> Slot:
    return Slot(spec, hosts, processes_per_host(spec, len(hosts[0].gpus)), 0)


def _texts(variables: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}
