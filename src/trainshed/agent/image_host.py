"""What differs on a host whose processes run in an image. Other jobs do not load this module."""

from pathlib import Path

from msgspec.structs import replace

from trainshed.agent.image_links import settle_links
from trainshed.core.plan import EntryKind, HostPlan, Process
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import OPT_ML
from trainshed.runtimes.api import Runtime
from trainshed.runtimes.containers.entries import copy_entry
from trainshed.runtimes.containers.runtime import ImageRuntime
from trainshed.runtimes.containers.variables import DEFAULT_PATH
from trainshed.sandbox.api import Sandbox

_CODE = f"{OPT_ML}/code"
_TOOLKITS = (b"sagemaker_training", b"sagemaker_containers")  # the second is its name until 2020
_LONGEST_LAUNCHER = 4096


def set_up(plan: HostPlan, sandbox: Sandbox, runtime: Runtime) -> tuple[ImageRuntime, dict[str, str], list[Process]]:
    """Show the host's tree in the image. Returns the runtime, the variables and the processes to go on with."""
    assert isinstance(runtime, ImageRuntime)
    tree = Path(plan.host.tree)
    sandbox.show_tree(str(tree), {}, {})  # for the agent itself, which reads the failure file there
    _join_code(runtime, tree / "code")
    mounts = {path: f"{tree}/{place}" for path, place in plan.tree.mounts.items()}
    runtime = runtime.with_tree(str(tree), mounts, plan.addresses)

    own = plan.env_defaults | runtime.inherited_variables() | {"HOSTNAME": plan.host.name}
    if plan.entry_kind is EntryKind.IMAGE:
        processes = [replace(each, argv=runtime.command(each.argv)) for each in plan.processes]
        return runtime, runtime.variables(own | plan.env, []), processes
    if plan.may_use_toolkit and _has_toolkit(runtime):
        return _through_toolkit(plan, runtime, own)
    if plan.working_folder:
        runtime = replace(runtime, working_folder=plan.working_folder)
    import_path = [] if plan.entry_kind is EntryKind.COMMAND else [_CODE]
    return runtime, runtime.variables(own | plan.env, import_path), plan.processes


def finish(plan: HostPlan, runtime: Runtime, reporter: Reporter) -> None:
    """Take from the image what the results still need of it. All its processes have ended."""
    assert isinstance(runtime, ImageRuntime)
    settle_links(plan, runtime.root, reporter)


def _through_toolkit(
    plan: HostPlan, runtime: ImageRuntime, own: dict[str, str]
) -> tuple[ImageRuntime, dict[str, str], list[Process]]:
    """Leave the script to the image's toolkit, which makes the SM_* variables and installs the code's requirements."""
    given = {name: value for name, value in plan.env.items() if not name.startswith("SM_")}
    script = {"SAGEMAKER_PROGRAM": plan.entry_point, "SAGEMAKER_SUBMIT_DIRECTORY": _CODE}  # over the image's own
    others = [line for line in runtime.projects if line not in (".", "-r requirements.txt")]
    processes = [replace(each, argv=runtime.command(["train"])) for each in plan.processes]
    return replace(runtime, projects=others), runtime.variables(own | script | given, []), processes


def _has_toolkit(runtime: ImageRuntime) -> bool:
    """Whether the image's `train` is the one that AWS's training toolkit installs."""
    program = runtime.root.which("train", runtime.image.variables.get("PATH", DEFAULT_PATH))
    if not program:
        return False
    with runtime.root.on_disk(program).open("rb") as file:
        start = file.read(_LONGEST_LAUNCHER)
    return any(b"from " + name + b".cli" in start for name in _TOOLKITS)


def _join_code(runtime: ImageRuntime, code: Path) -> None:
    """Add to the job's code what the image has in /opt/ml/code under other names."""
    own = runtime.root.on_disk(_CODE)
    if not (own.is_dir() and any(code.iterdir())):
        return
    for entry in own.iterdir():
        target = code / entry.name
        if target.is_symlink() or target.exists():
            continue
        copy_entry(entry, target)
