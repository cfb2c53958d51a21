"""Installing the user's own packages. Their build tools and dependencies are in the cached environment."""

import subprocess
from collections.abc import Callable, Mapping, Sequence

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.storage.transfers.meter import Meter

_SHOWN_LINES = 15  # of pip's output, in the error


def install(
    projects: Sequence[str],
    python: str,
    variables: Mapping[str, str],
    code: str,
    reporter: Reporter,
    on_output: Callable[[str], None],
) -> None:
    """Run the environment's own pip in the folder `code`. What it prints goes to `on_output`."""
    arguments = ["install", "--quiet", "--no-build-isolation", "--disable-pip-version-check", *projects]
    reporter.say(f"Installing the job's own code: pip install {' '.join(projects)}")
    with Meter("Installing the job's own code", 0, reporter):
        result = subprocess.run(
            [python, "-m", "pip", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=code,
            # With the code on the import path, pip would take what it has just built there for installed.
            env={**variables, "PYTHONPATH": "", "PYTHONSAFEPATH": "1"},
            errors="backslashreplace",
            check=False,
        )
    if result.stdout:
        on_output(result.stdout)
    if result.returncode:
        last_lines = "\n".join(result.stdout.strip().splitlines()[-_SHOWN_LINES:])
        raise TrainshedError(f"pip install {' '.join(projects)} failed:\n{last_lines}")
