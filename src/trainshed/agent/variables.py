"""The variables of a job's processes: the plan's, on top of those that the job was submitted with."""

from trainshed.core.local_paths import CHECKPOINTS
from trainshed.core.plan import HostPlan
from trainshed.runtimes.api import Runtime
from trainshed.sandbox.keeper import MARK
from trainshed.system import paths

# A job that is submitted from inside another, of ours or of Slurm's, must not inherit these from it.
_OUTER_JOB_PREFIXES = ("SM_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TRAINSHED_TRACE_")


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
    mounted_at = {place: path for path, place in plan.tree.mounts.items()}
    return variables | {
        "PWD": plan.working_folder,
        "TRAINSHED_SAVE_NOTES": host.save_notes,
        "TRAINSHED_CHECKPOINTS": mounted_at.get(CHECKPOINTS, f"{host.root}/{CHECKPOINTS}"),
        MARK: host.folder,
    }
