"""The git commit of a job's source."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.provenance import GitState, is_commit

_PATIENCE_S = 30
_COMMIT_LINE = "# branch.oid "
# One process tells both. It takes no lock, and starts no monitor that the repository's settings name.
_STATUS = (
    *("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "-z"),
    *("--branch", "--no-ahead-behind", "--untracked-files=normal", "--ignored=matching", "--", "."),
)
_DIVERTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # as in a hook of another repository


def read(source_dir: str, entry_point: str, warn: Callable[[str], None]) -> GitState | None:
    """None outside a repository, where no process is started, and before its first commit."""
    folder = Path(source_dir).resolve()
    root = next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)
    if root is None:
        return None
    variables = {name: value for name, value in os.environ.items() if name not in _DIVERTING}
    try:
        status = subprocess.run(
            _STATUS,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        warn(f"The source's git commit is not recorded: {explain(error)}")
        return None
    if status.returncode:
        complaint = status.stderr.decode(errors="replace").strip().partition("\n")[0]
        warn(f"The source's git commit is not recorded: {complaint}")
        return None
    return _parse(os.fsdecode(status.stdout).split("\0"), root, folder / entry_point)


def _parse(lines: list[str], root: Path, script: Path) -> GitState | None:
    commit = next((line.removeprefix(_COMMIT_LINE) for line in lines if line.startswith(_COMMIT_LINE)), "")
    has_changes = any(line and not line.startswith(("# ", "! ")) for line in lines)
    is_ignored = any(script.is_relative_to(root / line[2:]) for line in lines if line.startswith("! "))
    return GitState(commit, dirty=has_changes or is_ignored) if is_commit(commit) else None
