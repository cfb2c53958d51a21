"""Installing what cannot be cached: the user's own packages, and requirements that lie in a job's channels."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import OPT_ML
from trainshed.runtimes.requirements import CHANNELS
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
    inputs = Path(code).with_name("input")  # without namespaces, /opt/ml is somewhere else
    if not any(CHANNELS in line for line in projects):
        reporter.say(f"Installing the job's own code: pip install {' '.join(projects)}")
        # Their build tools and dependencies are in the cached environment.
        _pip(["--no-build-isolation", *projects], " ".join(projects), python, variables, code, reporter, on_output)
    elif inputs.is_dir():
        reporter.say("Installing the requirements that need the job's channels")
        # Not in /tmp, which may be another folder for pip than for this process.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt", dir=inputs) as file:
            for line in projects:
                in_channels = line.replace(CHANNELS, f"{inputs}/data/")
                print(in_channels.replace(f"{OPT_ML}/code", code), file=file, flush=True)
            _pip(["-r", file.name], "of the requirements in channels", python, variables, code, reporter, on_output)
    else:
        reporter.warn("A model has no channels, so the requirements that need them are left out. Give them with --with")
        own = [line for line in projects if line.startswith(".")]
        if own:
            install(own, python, variables, code, reporter, on_output)


def _pip(
    wanted: list[str],
    title: str,
    python: str,
    variables: Mapping[str, str],
    code: str,
    reporter: Reporter,
    on_output: Callable[[str], None],
) -> None:
    """Run `pip install` with these arguments, for which `title` stands in an error."""
    arguments = ["install", "--quiet", "--disable-pip-version-check", *wanted]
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
        raise TrainshedError(f"pip install {title} failed:\n{last_lines}")
