"""Reading the git commit of a job's source folder, and whether the folder differs from it."""

import os
import subprocess
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.provenance import GitState, is_commit
from trainshed.core.reporter import Reporter

_TIMEOUT_S = 30

# This git takes no lock, and starts no monitor that the repository's settings name.
_GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")
# One command gives both the commit and the changes.
_STATUS_FLAGS = (
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--untracked-files=normal",
    "--ignored=matching",
)
_STATUS_COMMAND = (*_GIT, "status", *_STATUS_FLAGS, "--", ".")

# How the lines of its output begin. Any other line is a change.
_HEADER_LINE = "# "
_COMMIT_LINE = "# branch.oid "
_IGNORED_LINE = "! "

# In a hook of another repository, these would point git at that repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def read(source_dir: str, entry_point: str, reporter: Reporter) -> GitState | None:
    """Ask git for the state of `source_dir`.

    Returns None outside a repository, where git is not even started, and before the repository's first commit.
    """
    folder = Path(source_dir).resolve()
    root = next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)
    if root is None:
        return None
    variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    try:
        status = subprocess.run(
            _STATUS_COMMAND,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reporter.warn(f"The source's git commit is not recorded: {explain(error)}")
        return None
    if status.returncode:
        complaint = status.stderr.decode(errors="replace").strip().partition("\n")[0]
        reporter.warn(f"The source's git commit is not recorded: {complaint}")
        return None
    return _parse(os.fsdecode(status.stdout).split("\0"), root, folder / entry_point)


def _parse(lines: list[str], root: Path, script: Path) -> GitState | None:
    """Read the output of `git status`. The state is dirty if anything has changed, or if git ignores the script."""
    commit = next((line.removeprefix(_COMMIT_LINE) for line in lines if line.startswith(_COMMIT_LINE)), "")
    if not is_commit(commit):
        return None
    has_changes = any(line and not line.startswith((_HEADER_LINE, _IGNORED_LINE)) for line in lines)
    ignored = [root / line.removeprefix(_IGNORED_LINE) for line in lines if line.startswith(_IGNORED_LINE)]
    is_script_ignored = any(script.is_relative_to(path) for path in ignored)
    return GitState(commit, dirty=has_changes or is_script_ignored)
