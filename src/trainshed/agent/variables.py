"""The variables of a job's processes: the plan's, on top of those that the job was submitted with."""

import os

from trainshed.core import launchers
from trainshed.core.local_paths import CHECKPOINTS
from trainshed.core.plan import HostPlan, Process
from trainshed.runtimes.api import Runtime
from trainshed.system import nvidia_driver, paths

# A job that is submitted from inside another, of ours or of Slurm's, must not inherit these from it.
_OUTER_JOB_PREFIXES = ("SM_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TRAINSHED_TRACE_")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_GRPC_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")


def process_variables(plan: HostPlan, runtime: Runtime) -> dict[str, str]:
    """The variables that all of a host's processes have, but for those that the sandbox adds."""
    host = plan.host
    inherited = {
        name: value for name, value in runtime.inherited_variables().items() if not name.startswith(_OUTER_JOB_PREFIXES)
    }
    import_path = [plan.working_folder]
    if plan.drop_ins:
        import_path.append(str(paths.DROP_INS))
    variables = runtime.variables(plan.env_defaults | inherited | plan.env, import_path)
    variables |= _without_grpc_proxy_for_hosts(variables, plan.addresses)
    variables |= _without_proxy_for_hosts(variables, plan.addresses)
    variables |= _with_only_own_gpus(variables, host.gpus)
    mounted_at = {place: path for path, place in plan.tree.mounts.items()}
    return variables | {
        "PWD": plan.working_folder,
        "TRAINSHED_SAVE_NOTES": host.save_notes,
        "TRAINSHED_CHECKPOINTS": mounted_at.get(CHECKPOINTS, f"{host.root}/{CHECKPOINTS}"),
        paths.HOST_VARIABLE: host.folder,
        launchers.VARIABLE: launchers.mark_of(plan.job),
    }


def own_variables(plan: HostPlan, process: Process) -> dict[str, str]:
    """The variables by which one process reaches the agent."""
    if plan.environment.image:
        return {}  # it has none of Trainshed's code
    is_probed = plan.profile and process.rank is not None
    return {
        "TRAINSHED_CRASH_NOTE": crash_note(plan, process),
        "TRAINSHED_PROBE": f"{plan.host.probe_folder}/{process.rank}" if is_probed else "",
    }


def crash_note(plan: HostPlan, process: Process) -> str:
    """The file in which a process's Python notes an uncaught exception."""
    return f"{plan.host.folder}/crash-{process.role or process.rank}.json"


def _with_only_own_gpus(variables: dict[str, str], gpus: list[str]) -> dict[str, str]:
    """The variables that name the host's GPUs, and give it an `nvidia-smi` that shows no others."""
    program = nvidia_driver.find_nvidia_smi()
    if not program and not gpus:
        return {}
    own = {nvidia_driver.HELD_VARIABLE: ",".join(gpus)}
    if program:
        own[nvidia_driver.PROGRAM_VARIABLE] = os.path.abspath(program)
        own["PATH"] = f"{paths.GPU_COMMANDS}{os.pathsep}{variables['PATH']}"
    return own


def _without_grpc_proxy_for_hosts(variables: dict[str, str], addresses: dict[str, str]) -> dict[str, str]:
    """The variable that keeps TensorFlow's servers from calling each other through a proxy, if there is one.

    gRPC has a proxy and a list of exceptions of its own, and does not take "*" for all hosts.
    """
    if not any(variables.get(name) for name in _GRPC_PROXIES):
        return {}
    excepted = variables.get("no_grpc_proxy") or variables.get("no_proxy") or variables.get("NO_PROXY")
    return {"no_grpc_proxy": ",".join(filter(None, [excepted, *addresses, *addresses.values()]))}


def _without_proxy_for_hosts(variables: dict[str, str], addresses: dict[str, str]) -> dict[str, str]:
    """The variables that keep the hosts' calls to each other away from the user's proxy, if there is one.

    The gRPC of TensorFlow 1 reads no others.
    """
    excepted = variables.get("no_proxy") or variables.get("NO_PROXY")
    if excepted == "*" or not any(variables.get(name) for name in _PROXIES):
        return {}
    direct = ",".join(filter(None, [excepted, *addresses, *addresses.values()]))
    return {"no_proxy": direct, "NO_PROXY": direct}
