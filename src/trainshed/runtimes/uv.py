"""Running the uv that is installed with Trainshed."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence

from uv import find_uv_bin

from trainshed.core.errors import TrainshedError
from trainshed.runtimes import git_credentials, pip_settings
from trainshed.system import paths

# These would send packages somewhere else than into the environment that is being built.
_DIVERTING = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")
# These would hide some of the machine's Pythons from the search.
_NARROWING = ("UV_PYTHON_PREFERENCE", "UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON")
_LONGEST_ERROR = 30  # lines


class UvError(TrainshedError):
    """uv has failed. The message is what it printed from its first error on, and `cause` the last line of that."""

    def __init__(self, lines: Sequence[str]) -> None:
        start = next((index for index, line in enumerate(lines) if line.startswith("error")), 0)
        message = [line for line in lines[start:] if line.strip()] or ["uv ended without a word"]
        if len(message) > _LONGEST_ERROR:  # a compiler's output
            message = [*message[:3], "  ...", *message[-25:]]
        super().__init__("\n".join(message).removeprefix("error: "))
        self.cause = message[-1].strip().removeprefix("error: ").removeprefix("cause: ")


def run(
    args: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda _: None,
    keep: Sequence[int] = (),
    requirements: Sequence[str] = (),
) -> list[str]:
    """Run uv and return the lines that it printed. The user's own UV_* variables win over `env`.

    uv inherits the descriptors in `keep`, so that a lock among them outlives a killed caller. git gets the
    credentials that the addresses in `requirements` hold.
    """
    settings = pip_settings.read()
    variables = {
        "UV_CACHE_DIR": str(paths.packages()),
        **settings.uv_defaults(),
        **(env or {}),
        **{name: value for name, value in os.environ.items() if name not in _DIVERTING + _NARROWING},
        **settings.certificates(),
        **git_credentials.variables(requirements),
    }
    lines = []
    with subprocess.Popen(
        [find_uv_bin(), "--no-progress", "--color=never", *args],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",  # away from any project whose uv settings are not meant for jobs
        env=variables,
        pass_fds=keep,
        errors="replace",
    ) as process:
        assert process.stdout
        for line in process.stdout:
            lines.append(line.rstrip())
            on_line(lines[-1])
    if process.returncode:
        raise UvError(lines)
    return lines
