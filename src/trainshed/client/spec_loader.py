"""From a target and settings to a `JobSpec` whose paths are absolute."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.locations import is_uri
from trainshed.core.spec import JobSpec
from trainshed.core.spec_parser import anchor_paths, as_values, merge, parse_spec
from trainshed.system import job_files

Target = JobSpec | str | os.PathLike[str]

BUILTIN_XGBOOST = "builtin:xgboost"  # as a target or an entry point


def load(target: Target | None, settings: Mapping[str, Any]) -> JobSpec:
    """The checked spec for a target, with `settings` laid over it.

    Their relative paths start at the working folder, and a job file's start at that file.
    """
    if target == BUILTIN_XGBOOST:
        target = JobSpec(BUILTIN_XGBOOST)
    spec = _as_given(target, settings)
    if spec.entry_point != BUILTIN_XGBOOST:
        return spec
    from trainshed.client import builtin_xgboost  # other jobs do not pay for it

    return builtin_xgboost.expanded(spec)


def _as_given(target: Target | None, settings: Mapping[str, Any]) -> JobSpec:
    """As `load`, with a built-in algorithm still under its name."""
    overrides = _anchored({key: value for key, value in settings.items() if value is not None}, "")
    if target is None or isinstance(target, JobSpec):
        values = as_values(target) if target else {}
        if values.get("source_dir", ".") == "." or (not values["source_dir"] and "entry_point" in overrides):
            values["source_dir"] = _default_source_dir(values | overrides)
        return parse_spec(merge(_anchored(values, ""), overrides))
    path = absolute("", os.fspath(target))
    if os.path.isdir(path) or path.lower().endswith(job_files.SUFFIXES):
        values = file_values(path, overrides)
        values.pop("tuning", None)
        return parse_spec(merge(values, overrides))
    values = _from_script(path, os.fspath(target), overrides.get("source_dir"))
    is_command = overrides.get("toolkit") is False or overrides.get("in_place")
    if is_command and not path.endswith(".py"):
        values["entry_point"] = _as_command(values["entry_point"], (values | overrides)["source_dir"])
    return parse_spec(merge(values, overrides))


def file_values(target: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """All that a job file holds, its [tuning] table included. The caller will lay `overrides` over it."""
    path = absolute("", target)
    return _from_file(_job_file_in(path) if os.path.isdir(path) else path, overrides or {})


def absolute(base: str, path: str) -> str:
    """`path` as seen from `base`. One written with Windows's backslashes is taken if only that form exists."""
    joined = os.path.join(base, os.path.expanduser(path))
    if not os.path.lexists(joined) and os.path.lexists(joined.replace("\\", "/")):
        joined = joined.replace("\\", "/")
    parent, name = os.path.split(joined)
    if ".." in Path(joined).parts:  # only the file system knows where `link/..` is
        return os.path.realpath(joined) if name in ("", ".", "..") else os.path.join(os.path.realpath(parent), name)
    return os.path.abspath(joined)


def missing(what: str, path: str) -> InputError:
    """The error for a path that does not exist, with the nearest name in its folder. `what` starts the sentence."""
    folder, name = os.path.split(path)
    try:
        advice = did_you_mean(name, os.listdir(folder))
    except PermissionError:
        return InputError(f"{what} cannot be read: permission is denied for {folder}.")
    except OSError:
        advice = ""
    return InputError(f"{what} does not exist: {path}.{advice}")


def _as_command(entry_point: str, source_dir: object) -> str:
    """A file of the code as `./NAME`, since a command's bare name is looked for on PATH."""
    program = Path(str(source_dir), entry_point)
    if program.is_file() and program.is_relative_to(str(source_dir)):
        return f"./{program.relative_to(str(source_dir))}"
    return entry_point


def _job_file_in(folder: str) -> str:
    for suffix in job_files.SUFFIXES:
        path = f"{folder}/job{suffix}"
        if os.path.isfile(path):
            return path
    raise InputError(f"The folder {folder} holds no job.toml. Name a script or a job file instead.")


def _from_file(path: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    if not os.path.exists(path):
        raise missing("The job file", path)
    values = job_files.read_job_file(Path(path))
    if values.get("source_dir") is None:
        values["source_dir"] = _default_source_dir({**values, **overrides})
    return _anchored(values, os.path.dirname(path))


def _default_source_dir(values: Mapping[str, Any]) -> str:
    """The code of a job that names none. An image that runs its own program needs no code."""
    return "" if values.get("image") and not values.get("entry_point") else "."


def _anchored(values: Mapping[str, Any], base: str) -> dict[str, Any]:
    """The values with their paths made absolute from `base`, that of an image among them."""
    anchored = anchor_paths(values, partial(absolute, base))
    image = values.get("image")
    if image and isinstance(image, str):
        from trainshed.images import reference  # other jobs do not pay for it

        anchored["image"] = reference.anchored(image, base)
    return anchored


def _from_script(path: str, written: str, source_dir: object) -> dict[str, Any]:
    """The keys of a job that is given as a script. `written` is its path as the user wrote it."""
    if path.endswith((".yaml", ".yml", ".ipynb")):
        raise InputError(f"{written} is neither a script nor a job file. Job files are TOML or JSON.")
    if not isinstance(source_dir, str):
        if not os.path.exists(path):
            raise missing("The script", path)
        return {"source_dir": os.path.dirname(path), "entry_point": os.path.basename(path)}
    # With a source folder, the script may be named from there or from the working folder.
    from_source = is_uri(source_dir) or os.path.exists(os.path.join(source_dir, written)) or not os.path.exists(path)
    return {"entry_point": written if from_source else path}
