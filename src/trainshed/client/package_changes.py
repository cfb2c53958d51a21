"""Whether a job's code now asks for other packages, or for another Python, than its snapshot does."""

import re
from collections.abc import Sequence
from pathlib import Path

from trainshed.core.errors import InputError
from trainshed.core.reporter import SILENT
from trainshed.core.spec import JobSpec
from trainshed.runtimes import declared_needs
from trainshed.runtimes.declared_needs import Needs
from trainshed.runtimes.requirements import Requirements
from trainshed.runtimes.uv_locks import LOCK
from trainshed.storage.snapshot import PACKAGES_FOLDER
from trainshed.store.records import JobRecord

_NAMES_PACKAGES = r"(requirements|constraints).*\.txt$|(^|/)(setup\.py|setup\.cfg|pyproject\.toml|uv\.lock)$"


def asks_for_others(earlier: JobRecord, snapshot: Path, spec: JobSpec, code: Path, changed: Sequence[str]) -> bool:
    """Whether `spec` in the folder `code` may install other packages than the earlier job did from its snapshot.

    `changed` names the files in which the two folders differ. Needs that cannot be read count as changed.
    """
    if "resolution" in earlier.damaged or any(re.search(_NAMES_PACKAGES, name) for name in changed):
        return True
    try:
        if _terms(_needs(earlier.spec, snapshot)) != _terms(_needs(spec, code)):
            return True
        if not changed:
            return False
        # These lines may include files of any name, and name wheels. A local package lies only in the snapshot.
        lines = [line for line in earlier.resolution.environment.requirements if PACKAGES_FOLDER not in line]
        return Requirements(lines, snapshot).key != Requirements(lines, code).key
    except (InputError, OSError):
        return True


def has_outdated_python(earlier: JobRecord, snapshot: Path, spec: JobSpec, code: Path) -> bool:
    """Whether the earlier job's Python came from a `requires-python` that has changed since."""
    try:
        old = _needs(earlier.spec, snapshot)
        new = _needs(spec, code)
        if not (old and earlier.spec.python) or (new and new.pythons == old.pythons):
            return False
        return declared_needs.python_for(old, earlier.spec.framework, SILENT) == earlier.spec.python
    except (InputError, OSError):
        return False


def _needs(spec: JobSpec, code: Path) -> Needs | None:
    """What the script's inline metadata declares, or else the project's lock."""
    script = code / (spec.entry_point or "")
    needs = declared_needs.of_script(script, SILENT) if script.suffix == ".py" and script.is_file() else None
    if needs is None and (code / LOCK).exists() and not (code / "requirements.txt").is_file():
        return declared_needs.of_project(code)
    return needs


def _terms(needs: Needs | None) -> tuple[list[str], str]:
    """The packages and the Pythons of some needs, whichever file declares them."""
    return (sorted(needs.lines), str(needs.pythons)) if needs else ([], "")
