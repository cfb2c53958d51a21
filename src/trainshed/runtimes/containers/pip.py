"""Installing a job's requirements with its image's own pip, as SageMaker's training toolkit does."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.reporter import Reporter

if TYPE_CHECKING:
    from trainshed.runtimes.containers.runtime import ImageRuntime

_FILE = "/tmp/trainshed-requirements.txt"
_SHOWN_LINES = 15  # of pip's output, in the error


def install(
    runtime: "ImageRuntime", variables: Mapping[str, str], reporter: Reporter, on_output: Callable[[str], None]
) -> None:
    """Install the runtime's `projects`, whose paths start at its working folder. They end with the host."""
    reporter.say(f"Installing into the image, for this job only: {', '.join(runtime.projects)}")
    lines = [_anchored(line, runtime.working_folder) for line in runtime.projects]
    runtime.root.write(_FILE, "\n".join(lines).encode())
    argv = ["python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", _FILE]
    settings = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PYTHONPATH": ""}
    reader, writer = os.pipe()
    with open(reader, errors="backslashreplace") as pipe:
        try:
            process = runtime.start(argv, {**variables, **settings}, writer, [])
        except OSError as error:
            raise TrainshedError(f"Cannot start python, to install the requirements: {explain(error)}") from None
        finally:
            os.close(writer)
        output = pipe.read()
    if output:
        on_output(output)
    if process.wait():
        last_lines = "\n".join(output.strip().splitlines()[-_SHOWN_LINES:])
        raise TrainshedError(f"pip install failed in the image:\n{last_lines}")


def _anchored(line: str, folder: str) -> str:
    """A line with the path after -r made absolute, since pip would take it from the folder of the file of lines."""
    option, _, path = line.partition(" ")
    return f"-r {os.path.join(folder, path)}" if option == "-r" and "://" not in path else line
