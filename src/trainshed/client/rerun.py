"""A new job from an earlier one's snapshot and settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from trainshed.client import package_changes, spec_loader
from trainshed.client.job_checks import check_has_its_s3
from trainshed.client.names import default_name
from trainshed.client.source_changes import changed_files
from trainshed.client.submission import Origin
from trainshed.core import spellings
from trainshed.core.errors import InputError
from trainshed.core.locations import is_s3
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.core.text import some_of
from trainshed.runtimes.recipe import starts_from_users_packages
from trainshed.storage.snapshot import local_packages
from trainshed.store.records import JobRecord
from trainshed.system import job_files
from trainshed.system.paths import JobPaths

_CHOOSING_THE_ENVIRONMENT = (
    "framework",
    "python",
    "requirements",
    "compat",
    "drop_ins",
    "distribution",
    "gpus",
    "engine",
)
_NAMING_THE_JOB = ("sagemaker_job_name", "model_dir")  # hyperparameters in which the SDK puts the job's name


class Rerun(NamedTuple):
    """A job that is ready to be submitted."""

    spec: JobSpec
    origin: Origin


def plan_rerun(
    earlier: JobRecord, home: Path, settings: Mapping[str, Any], reporter: Reporter, *, latest_code: bool
) -> Rerun:
    """The earlier job with `settings` laid over its own. With `latest_code`, it takes a new snapshot of the source."""
    earlier.require("kind", "name", "spec", "facts")
    earlier.require_training("rerun")
    check_has_its_s3(earlier, home, "rerun")
    spec = _new_spec(earlier, dict(settings))
    if earlier.spec.checkpoints and not spec.checkpoints:
        reporter.say(
            f"The new job keeps its own checkpoints. To go on from those of {earlier.name},"
            f" add --checkpoints {earlier.spec.checkpoints}"
        )
    paths = JobPaths.of(home, earlier.name, earlier.kind)
    has_no_snapshot = earlier.spec.in_place or spec.in_place
    if has_no_snapshot:
        reporter.say(f"The job runs the code that is in {spec.source_dir} now")
    warnings = _framework_note(earlier, spec)
    image = None if latest_code or "image" in settings else earlier.facts.image
    if has_no_snapshot or not spec.source_dir or spec.source_dir != earlier.spec.source_dir:
        return Rerun(spec, Origin(warnings=warnings, image=image, is_rerun=True))
    changed = changed_files(earlier, paths)
    if latest_code:
        _tell_of_latest_code(earlier, changed, reporter)
    else:
        _check_snapshot_will_do(earlier, spec, paths)
    if changed and not latest_code:
        warnings.append(
            f"This job runs the snapshot of {earlier.name}, and the source has changed since: {some_of(changed)}."
            " To run the source as it is now, add --latest-code"
        )
    is_from_source = latest_code and not is_s3(spec.source_dir)
    code = Path(spec.source_dir) if is_from_source else paths.code
    if "python" not in settings and package_changes.has_outdated_python(earlier, paths.code, spec, code):
        spec = replace(spec, python=None)
    has_new_needs = package_changes.asks_for_others(earlier, paths.code, spec, code, changed if latest_code else [])
    origin = Origin(
        code=None if latest_code else paths.code,
        warnings=warnings,
        version_lines="" if has_new_needs else _versions_to_keep(earlier, spec),
        image=image,
        is_rerun=True,
    )
    return Rerun(spec, origin)


def _framework_note(earlier: JobRecord, spec: JobSpec) -> list[str]:
    """The warning that the earlier job's framework stood in for its image's version, if the new job has the same."""
    if "resolution" in earlier.damaged:
        return []
    note = earlier.resolution.environment.stand_in
    return [note] if note and spec.framework == earlier.spec.framework else []


def _versions_to_keep(earlier: JobRecord, spec: JobSpec) -> str:
    """The earlier job's versions if the new one asks for the same environment, so that only the user's change differs.

    A job that starts from the user's own packages takes those as they are now: upgrading one may be the change.
    """
    is_same = all(getattr(spec, key) == getattr(earlier.spec, key) for key in _CHOOSING_THE_ENVIRONMENT)
    return (
        earlier.facts.version_lines if is_same and not starts_from_users_packages(spec.python, spec.framework) else ""
    )


def _new_spec(earlier: JobRecord, settings: dict[str, Any]) -> JobSpec:
    """The earlier job's spec under the settings.

    The checkpoints' place is not taken over: the new job would go on from the old one's weights, and overwrite them.
    """
    base = replace(earlier.spec, name=None, checkpoints=None)
    added = settings.get("requirements")
    if isinstance(added, list | tuple):
        requirements, settings["requirements"] = _with_versions_replaced(base.requirements, list(added))
        base = replace(base, requirements=requirements)
    given = settings.get("hyperparameters")
    if isinstance(given, Mapping):
        kept_spellings = {name: texts for name, texts in base.spellings.items() if name not in given}
        base = replace(base, spellings=kept_spellings)
        if base.encoded_hyperparameters:
            settings["hyperparameters"] = {name: _as_text(value) for name, value in given.items()}
    spec = spec_loader.load(base, settings)
    return _with_own_name(spec, earlier.name) if spec.encoded_hyperparameters else spec


def _with_versions_replaced(old: list[str], added: list[Any]) -> tuple[list[str], list[Any]]:
    """Put each added requirement in the place of an old one of its package. Returns those lines, and the others."""
    by_package = {_package_of(line): line for line in added}
    by_package.pop(None, None)
    lines = [by_package.get(_package_of(line), line) for line in old]
    return lines, [line for line in added if line not in lines]


def _package_of(line: Any) -> str | None:
    try:
        return canonicalize_name(Requirement(str(line)).name)
    except InvalidRequirement:  # a path, an address or an option
        return None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else spellings.as_json(value)


def _with_own_name(spec: JobSpec, old_name: str) -> JobSpec:
    """A spec from the SDK with the new job's name in the place of the old one's, so that it writes elsewhere."""
    name = spec.name or default_name(spec)
    renamed = {}
    for key in spec.hyperparameters.keys() & _NAMING_THE_JOB:
        text = spec.hyperparameters[key].replace(f"/{old_name}/", f"/{name}/")
        renamed[key] = json.dumps(name) if text == json.dumps(old_name) else text
    return replace(spec, name=name, hyperparameters=spec.hyperparameters | renamed)


def _tell_of_latest_code(earlier: JobRecord, changed: list[str], reporter: Reporter) -> None:
    if changed:
        reporter.say(f"Changed since {earlier.name}: {some_of(changed)}")
    for name in changed:
        if name in (f"job{suffix}" for suffix in job_files.SUFFIXES):
            reporter.warn(f"The settings are those of {earlier.name}. For those of {name}, use `trainshed run`")


def _check_snapshot_will_do(earlier: JobRecord, spec: JobSpec, paths: JobPaths) -> None:
    if not paths.code.is_dir():
        raise InputError(f"The snapshot of {earlier.name}, {paths.code}, is gone. Add --latest-code.")
    new_packages = local_packages(spec).keys() - earlier.spec.requirements
    if new_packages:
        raise InputError(f"The snapshot of {earlier.name} lacks {some_of(sorted(new_packages))}. Add --latest-code.")
