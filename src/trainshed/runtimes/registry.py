"""The kinds of runtime, and the choice among them."""

from trainshed.core.plan import EnvironmentRequest
from trainshed.core.reporter import Reporter
from trainshed.runtimes.api import Workspace
from trainshed.runtimes.python_runtime import PythonRuntime

AnyRuntime = PythonRuntime  # the union of all kinds, by which one that was sent to another process is decoded


def prepare_runtime(request: EnvironmentRequest, workspace: Workspace, reporter: Reporter) -> AnyRuntime:
    """Prepare the kind of runtime that the request calls for."""
    return PythonRuntime.prepare(request, workspace, reporter)
