"""The requirements that a uv.lock stands for. uv exports them, and its answer is cached by the files' content."""

import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed.core.errors import InputError, explain
from trainshed.runtimes.keys import content_digest, digest
from trainshed.system import paths
from trainshed.system.files import atomic_file, read_text, require_regular_file
from trainshed.system.job_files import parse_toml

LOCK = "uv.lock"
PROJECT = "pyproject.toml"

_EXPORT = "export --quiet --frozen --no-dev --no-header --no-annotate --format=requirements.txt"


def requirement_lines(folder: Path) -> list[str]:
    """The lines of a requirements file with all that the project in this folder has locked, but for its dev group."""
    try:
        for name in (PROJECT, LOCK):
            require_regular_file(folder / name)
        key = digest([_EXPORT, content_digest(folder / PROJECT), content_digest(folder / LOCK)])
    except OSError as error:
        raise InputError(f"Cannot read the project: {explain(error)}") from None
    cached = paths.cache() / "exported-locks" / key
    with suppress(OSError):
        return cached.read_text(encoding="utf-8").splitlines()

    project, lock = tables_of(folder / PROJECT), tables_of(folder / LOCK)
    if "project" not in project and not lock.get("manifest"):  # the root of a workspace needs none
        raise InputError(f"{PROJECT} has no [project] table, so it does not say what to install from {LOCK}.")
    exported = _export(folder)  # before our own check, since uv says best what is wrong with either file's form
    _check_is_current(project.get("project", {}), lock)
    lines = [*_index_options(project, lock), *exported]
    with suppress(OSError), atomic_file(cached, durable=False) as file:
        file.write("\n".join(lines).encode())
    return lines


def tables_of(path: Path) -> dict[str, Any]:
    """The content of one of a project's TOML files."""
    try:
        return parse_toml(read_text(path))
    except OSError as error:
        raise InputError(f"Cannot read the project: {explain(error)}") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}.") from None


def _export(folder: Path) -> list[str]:
    from trainshed.runtimes import uv  # a usual job has the cached answer

    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        output = Path(scratch, "requirements.txt")
        try:
            uv.run([*_EXPORT.split(), f"--directory={folder}", f"--output-file={output}"])
        except uv.UvError as error:
            raise InputError(f"uv cannot read the project's {PROJECT} and {LOCK}: {error}") from None
        return output.read_text(encoding="utf-8").splitlines()


def _check_is_current(project: dict[str, Any], lock: dict[str, Any]) -> None:
    """Raise `InputError` if the project has a dependency that was added or changed after it was locked.

    uv's own check would need the index with which the lock was made.
    """
    from packaging.requirements import InvalidRequirement, Requirement  # a usual job has the cached answer
    from packaging.utils import canonicalize_name

    locked: dict[str, list[str | None]] = {}
    for package in lock.get("package", []):
        locked.setdefault(package["name"], []).append(package.get("version"))
    for line in project.get("dependencies", []):
        try:
            requirement = Requirement(line)
        except (InvalidRequirement, TypeError):
            raise InputError(f"Among the dependencies in {PROJECT}, {line!r} is not a requirement.") from None
        if requirement.marker:
            continue  # it may hold on none of the systems that the lock is for
        versions = locked.get(canonicalize_name(requirement.name), [])
        is_met = any(not version or requirement.specifier.contains(version, prereleases=True) for version in versions)
        is_overridden = bool(versions and lock.get("manifest", {}).get("overrides"))
        if not is_met and not is_overridden:
            raise InputError(f"{PROJECT} asks for {requirement}, which {LOCK} does not have. Run `uv lock`.")


def _index_options(project: dict[str, Any], lock: dict[str, Any]) -> list[str]:
    """The options that name the indexes and the folders of wheels from which packages were locked.

    The default index is left out, since pip's settings may name a mirror of it. A lock does not mark that one: it is
    the index with the most packages among those that the project does not name.
    """
    sources = (package.get("source", {}) for package in lock.get("package", []))
    registries = Counter(source["registry"] for source in sources if "registry" in source)
    uv_settings = str(project.get("tool", {}).get("uv", {}))
    indexes = [place for place, _ in registries.most_common() if "://" in place]
    unnamed = [index for index in indexes if index.rstrip("/") not in uv_settings]
    if unnamed:
        del registries[unnamed[0]]
    return [f"--extra-index-url {place}" if "://" in place else f"-f {place}" for place in sorted(registries)]
