"""From loose values (a job file, flags, Python arguments) to a checked `JobSpec`.

Forms with one possible meaning are accepted (`mode = "pipe"`, `python = 3.11`); the rest is refused
with the name of the key.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from trainshed.core import nesting, spec_rules, spellings
from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.locations import is_uri
from trainshed.core.spec import Channel, JobSpec, is_python_version
from trainshed.core.spellings import WrittenFloat

S = TypeVar("S", JobSpec, Channel)

_MAX_DIGITS = 100
_TYPED_STEPS = r"\[?\s*([0-9]{1,9})\s*[-,: ]\s*([0-9]{1,9})\s*\]?"
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_FRAMEWORK_ALIASES = {"torch": "pytorch", "scikit-learn": "sklearn"}
# What the SageMaker SDK calls our keys, where spelling alone would not find them.
_SDK_NAMES = {
    "instance_count": "hosts",
    "inputs": "channels",
    "job_name": "name",
    "py_version": "python",
    "metric_definitions": "metrics",
    "env": "environment",
    "script": "entry_point",
    "path": "source",
    "input_mode": "mode",
    "s3_data": "source",
    "s3_data_type": "data_type",
    "record_wrapping": "record_wrapper",
    "shuffle_config": "shuffle_seed",
    "output_path": "output",
    "image_uri": "image",
    "training_image": "image",
    "keep_alive_period_in_seconds": "keep_alive",
}


def parse_spec(values: Mapping[str, Any]) -> JobSpec:
    """Check every key, type and value. Paths are left as they are; see `anchor_paths`."""
    for key, value in values.items():
        if nesting.is_too_deep([value]):  # the spec itself is the first level
            raise InputError(f"{key} is nested deeper than the limit of {nesting.MAX_DEPTH} levels.")
    spec = _build(JobSpec, values, "")
    spec_rules.check(spec)
    kept = dict(spec.spellings)
    for name, value in (values.get("hyperparameters") or {}).items():
        texts = spellings.to_keep([value])
        if texts:
            kept[name] = texts
    return msgspec.structs.replace(spec, spellings=kept)


def with_range_spellings(spec: JobSpec, ranges: Mapping[str, Any]) -> JobSpec:
    """The spec for a tuning's trials, which remembers how the values in its ranges' lists were written."""
    kept = {name: texts for name, texts in spec.spellings.items() if name not in ranges}
    for name, choices in ranges.items():
        if not (isinstance(choices, list) and spellings.to_keep(choices)):
            continue
        seen: dict[str, str] = {}
        for choice in choices:
            text = spellings.as_json(choice)
            twin = seen.setdefault(json.dumps(choice, default=str), text)
            if twin != text:
                raise InputError(f'In the range of "{name}", {twin} and {text} are one number. Put them in quotes.')
        kept[name] = spellings.to_keep(choices)
    return msgspec.structs.replace(spec, spellings=kept)


def as_values(spec: JobSpec | Channel) -> dict[str, Any]:
    """A spec's or a channel's fields, as a job file would give them."""
    return msgspec.structs.asdict(spec)


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay flags over a job file: tables merge by key, requirements add up, the rest is replaced."""
    merged = {**base, **overrides}
    for key in base.keys() & overrides.keys():
        old, new = base[key], overrides[key]
        if key == "requirements" and isinstance(old, list) and isinstance(new, list | tuple):
            merged[key] = [*old, *new]
        elif isinstance(old, Mapping) and isinstance(new, Mapping):
            merged[key] = {**old, **new}
            if key == "channels":
                merged[key] |= {name: _merge_channel(old[name], new[name]) for name in old if name in new}
    return merged


def anchor_paths(values: Mapping[str, Any], absolute: Callable[[str], str]) -> dict[str, Any]:
    """Pass each local path among the values through `absolute`. Wrong types are left for `parse_spec`."""

    def path(value: Any) -> Any:
        value = _text(value) if isinstance(value, os.PathLike) else value
        is_local = isinstance(value, str) and value and not is_uri(value)
        return absolute(value) if is_local and not spec_rules.path_fault(value) else value

    def channel(value: Any) -> Any:
        table = _channel_table(value)
        return {**table, "source": path(table["source"])} if _has(table, "source") else value

    anchored = dict(values)
    anchored |= {key: path(values[key]) for key in ("source_dir", "output", "checkpoints") if key in values}
    python = _text(values.get("python"))
    if isinstance(python, str) and "/" in python:
        anchored["python"] = path(python)
    requirements = values.get("requirements")
    if isinstance(requirements, list | tuple):
        anchored["requirements"] = [path(r) if str(r).startswith((".", "~")) else r for r in requirements]
    channels = values.get("channels")
    if isinstance(channels, Mapping):
        anchored["channels"] = {name: channel(value) for name, value in channels.items()}
    return anchored


def _has(table: Any, key: str) -> bool:
    """Whether a value is a table with this key."""
    return isinstance(table, Mapping) and key in table


def _channel_table(value: Any) -> Any:
    """A channel as a table, whether it was given as one, as a path or as a `Channel`."""
    if isinstance(value, Channel):
        return as_values(value)
    return {"source": value} if isinstance(value, str | os.PathLike) else value


def _merge_channel(old: Any, new: Any) -> Any:
    old, new = _channel_table(old), _channel_table(new)
    return {**old, **new} if isinstance(old, Mapping) and isinstance(new, Mapping) else new


def _build(kind: type[S], values: Mapping[str, Any], prefix: str) -> S:
    """Make a spec or a channel from its values. `prefix` goes before the keys that errors name."""
    fields = kind.__annotations__
    for key in values:
        if key not in fields:
            advice = did_you_mean(_SDK_NAMES.get(key, str(key)), fields)
            raise InputError(f'Unknown key "{prefix}{key}".{advice or " The keys are: " + ", ".join(fields)}')
    required = next(iter(fields))
    if values.get(required) is None and not values.get("image"):
        raise InputError(f'The key "{prefix}{required}" is required.')
    checked = {}
    for key, value in values.items():
        try:
            if value is not None:
                checked[key] = _field(prefix + key, value, fields[key])
        except ValueError as error:  # half of a surrogate pair, or a number with more digits than Python prints
            raise InputError(f"{prefix}{key} holds a value that cannot be used: {error}.") from None
    return kind(**checked)


def _field(key: str, value: Any, kind: Any) -> Any:
    """Check and convert the value of one key, whose annotation is `kind`."""
    if key == "profile_steps":
        return _steps(value)
    if key == "memory":
        return _memory(value)
    if get_origin(kind) is list:
        if isinstance(value, str) and key.endswith(".attribute_names"):  # as it is typed in a flag
            value = [name.strip() for name in value.split(",")]
        if not isinstance(value, list | tuple):
            raise _wrong_type(key, 'a list, such as ["a", "b"]', value)
        return [_scalar(f"each item of {key}", _text(item), str) for item in value]
    if get_origin(kind) is dict:
        if not isinstance(value, Mapping):
            raise _wrong_type(key, "a table of names and values", value)
        return {_scalar(f"each name in {key}", name, str): _entry(key, name, value[name]) for name in value}
    if key == "python":
        return _python(_scalar(key, _text(value), str))
    if key == "framework":
        name, separator, version = _scalar(key, value, str).lower().replace(" ", "").partition("==")
        return _FRAMEWORK_ALIASES.get(name, name) + separator + version
    return _scalar(key, _text(value) if isinstance(value, os.PathLike) else value, kind)


def _steps(value: Any) -> list[int]:
    """Read `profile_steps`: `[5, 7]`, or `5-7` and the like as they are typed in a flag."""
    typed = re.fullmatch(_TYPED_STEPS, value) if isinstance(value, str) else None
    if typed:
        return list(map(int, typed.groups()))
    if not isinstance(value, list | tuple):
        raise _wrong_type("profile_steps", "the first and the last step, such as [5, 7]", value)
    return [_scalar("each item of profile_steps", item, int) for item in value]


def _memory(value: Any) -> int:
    """Read `memory`: a size with its unit, or a number of bytes."""
    from trainshed.core.sizes import parse_memory  # other jobs do without

    text = _text(value)
    try:
        return parse_memory(text if isinstance(text, str) else "")
    except ValueError as error:
        raise InputError(f"memory {error}, not {_shown(value)}.") from None


def _entry(table: str, name: str, value: Any) -> Any:
    """Check and convert one entry of a table, such as a hyperparameter or a channel."""
    key = f"{table}.{name}"
    if table == "hyperparameters":
        return _hyperparameter(key, value)
    if table == "spellings":
        return _field(key, value, list[str])
    if table == "channels":
        settings = _channel_table(value)
        if not isinstance(settings, Mapping):
            raise _wrong_type(key, 'a path, or a table with a "source"', value)
        return _build(Channel, settings, f"{key}.")
    return _scalar(key, _text(value) if table == "environment" else value, str)


def _scalar(key: str, value: Any, kind: Any) -> Any:
    """Check and convert a value that is neither a list nor a table."""
    if get_origin(kind) not in (None, Literal):
        kind = get_args(kind)[0]  # `X | None`, and None is never given
    if get_origin(kind) is Literal:
        return _choice(key, value, get_args(kind))
    if isinstance(value, float):  # some programs write every number with a point
        value = int(value) if kind is int and value.is_integer() else float(value)
    if isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS:
        raise InputError(f"{key} has more than {_MAX_DIGITS} digits.")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise _wrong_type(key, _KINDS[kind], value) from None


def _choice(key: str, value: Any, options: tuple[str, ...]) -> str:
    """The option that a value means, whatever its case, hyphens and underscores."""

    def plain(word: object) -> str:
        return str(word).strip().casefold().replace("-", "").replace("_", "")

    for option in options:
        if plain(option) == plain(value):
            return option
    message = f"{key} must be one of {', '.join(options)}, not {_shown(value)}."
    raise InputError(message + did_you_mean(str(value), options))


def _python(python: str) -> str:
    """The `python` key, with the SDK's `py311` as `3.11`."""
    python = python.strip()
    digits = python.removeprefix("py")
    is_sdks_form = digits != python and is_python_version(digits) and len(digits) > 1
    return f"3.{digits[1:]}" if is_sdks_form else python


def _hyperparameter(key: str, value: Any) -> Any:
    """A hyperparameter's value as plain JSON."""

    def plain(odd: Any) -> Any:
        if isinstance(odd, os.PathLike):
            return os.fspath(odd)
        for method in ("isoformat", "tolist"):  # TOML's dates; NumPy's scalars and arrays
            if hasattr(odd, method):
                return getattr(odd, method)()
        raise TypeError(f"a {type(odd).__name__} cannot be written as JSON")

    try:
        return json.loads(json.dumps(value, default=plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"{key} cannot be passed to a script: {error}.") from None


def _text(value: Any) -> Any:
    """A number, a boolean or a path as the text that the user wrote; anything else unchanged."""
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _shown(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)[:80]


def _wrong_type(key: str, expected: str, value: Any) -> InputError:
    return InputError(f"{key} must be {expected}, not {_shown(value)}.")
