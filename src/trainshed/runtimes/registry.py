"""The kinds of runtime, and the choice among them. The code for images is loaded only for those that have one."""

from typing import TYPE_CHECKING

from trainshed.core.plan import EnvironmentRequest
from trainshed.core.reporter import Reporter
from trainshed.runtimes.api import Workspace
from trainshed.runtimes.python_runtime import PythonRuntime

if TYPE_CHECKING:
    from trainshed.runtimes.containers.runtime import ImageRuntime

    AnyRuntime = PythonRuntime | ImageRuntime
else:

    def __getattr__(name: str) -> object:
        """`AnyRuntime`: the union of all kinds, by which one that was sent to another process is decoded."""
        if name != "AnyRuntime":
            raise AttributeError(name)
        from trainshed.runtimes.containers.runtime import ImageRuntime

        return PythonRuntime | ImageRuntime


def prepare_runtime(request: EnvironmentRequest, workspace: Workspace, reporter: Reporter) -> "AnyRuntime":
    """Prepare the kind of runtime that the request calls for."""
    if request.image:
        from trainshed.runtimes.containers.runtime import ImageRuntime

        return ImageRuntime.prepare(request, workspace, reporter)
    return PythonRuntime.prepare(request, workspace, reporter)
