"""What to search for: the [tuning] table of a job file."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.spec import JobSpec

MOST_TRIALS = 10_000

_MOST_RANGES = 100  # SageMaker takes 30
_MOST_VALUES = 10_000
_LONGEST_NAME = 256  # as on SageMaker
_LARGEST_WHOLE = 2**53  # Optuna draws whole numbers as floats
_NAMES_OF_EPOCHS = ("epochs", "numepochs", "n-epochs", "n_epochs", "num_epochs")
_NOT_IN_NAMES = re.compile(r"[=\x00-\x1f\x7f\ud800-\udfff]")


class Range(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A range of numbers. They are whole if both ends are."""

    min: int | float
    max: int | float
    scale: Literal["auto", "linear", "log", "reverse_log"] = "auto"

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)


class Search(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a tuning looks for, where, and how. The fields are the keys of [tuning], described in docs/tuning.md."""

    objective: str
    goal: Literal["minimize", "maximize"]
    ranges: dict[str, Range | list[Any]]
    strategy: Literal["bayesian", "random", "grid", "hyperband"] = "bayesian"
    trials: int | None = None
    parallel: int = 1
    seed: int | None = None
    early_stopping: bool = False
    max_run: float | None = None
    min_resource: int | None = None
    max_resource: int | None = None
    target: float | None = None
    patience: int | None = None
    until_converged: bool = False
    warm_start: list[str] = []
    transfer_learning: bool = False

    @property
    def count(self) -> int:
        """How many trials the search runs. For a grid that is too large, one more than the limit."""
        if self.strategy != "grid":
            return self.trials or 10
        sizes = (len(each) if isinstance(each, list) else int(each.max - each.min + 1) for each in self.ranges.values())
        return min(math.prod(sizes), self.trials or MOST_TRIALS + 1)

    @property
    def has_criteria(self) -> bool:
        """Whether the search may complete before it has run all its trials."""
        return self.target is not None or self.patience is not None or self.until_converged

    def loss(self, objective: float) -> float:
        """An objective in the form in which lower is better."""
        return objective if self.goal == "minimize" else -objective


def as_text(value: Any) -> str:
    """A hyperparameter's value as the SageMaker API carries it."""
    return value if isinstance(value, str) else json.dumps(value)


def parse_search(table: object, spec: JobSpec) -> Search:
    """Check a [tuning] table against the job that it varies. Raises `InputError`."""
    if not isinstance(table, Mapping):
        raise InputError("The job file needs a [tuning] table, with an objective, a goal and ranges.")
    for key in table.keys() - set(Search.__struct_fields__):
        raise InputError(f'Unknown key "tuning.{key}".{did_you_mean(key, Search.__struct_fields__)}')
    values = {key: _plain(value, key in ("goal", "strategy")) for key, value in table.items()}
    ranges = values.get("ranges")
    if isinstance(ranges, dict):
        _check_names(ranges)
        values["ranges"] = {name: _converted(f"tuning.ranges.{name}", ranges[name], Range | list) for name in ranges}
    if isinstance(values.get("warm_start"), str):
        values["warm_start"] = [values["warm_start"]]
    search: Search = _converted("tuning", values, Search)
    if search.strategy == "hyperband" and search.max_resource is None:
        search = msgspec.structs.replace(search, max_resource=_epochs(search, spec))
    for problem in _problems(search, spec):
        raise InputError(problem)
    return search


def _epochs(search: Search, spec: JobSpec) -> int | None:
    """The number of epochs that a fixed hyperparameter gives, if one of SageMaker's names for that does."""
    for name in _NAMES_OF_EPOCHS:
        text = as_text(spec.hyperparameters.get(name)).strip('"')
        if name not in search.ranges and re.fullmatch("[0-9]{1,9}", text):
            return int(text)
    return None


def _check_names(ranges: dict[Any, Any]) -> None:
    """Refuse a name that no hyperparameter can have, which would otherwise be met only by the first trial."""
    if len(ranges) > _MOST_RANGES:
        raise InputError(f"A search has up to {_MOST_RANGES} ranges, not {len(ranges):,}.")
    for name in ranges:
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME) or _NOT_IN_NAMES.search(name):
            raise InputError(
                f"{str(name)[:40]!r} cannot name a range: use 1 to {_LONGEST_NAME} characters,"
                ' in UTF-8 and with no "=" or control characters.'
            )


def _plain(value: Any, is_keyword: bool = False) -> Any:
    """A copy with ordinary floats, and with keywords in their one spelling."""
    if isinstance(value, Mapping):
        return {key: _plain(item, key == "scale") for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if is_keyword and isinstance(value, str):
        return value.strip().lower().replace("mise", "mize").replace("-", "_")
    return float(value) if isinstance(value, float) else value


def _converted(key: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, from_attributes=True)
    except msgspec.ValidationError as error:
        raise InputError(f"{key} cannot be used: {str(error).replace('$', key)}.") from None


def _problems(search: Search, spec: JobSpec) -> Iterator[str]:
    if search.objective not in spec.metrics:
        objective = search.objective[:_LONGEST_NAME]
        advice = did_you_mean(objective, spec.metrics)
        yield f'The objective "{objective}" is not one of the job\'s metrics.{advice}'
    if not search.ranges:
        yield "There is no range to search."
    for name, each in search.ranges.items():
        problem = _fault(each, search.strategy)
        if problem:
            yield f'The range of "{name}" {problem}.'
    if search.parallel < 1 or (search.trials is not None and search.trials < 1) or search.count > MOST_TRIALS:
        yield f"A search has from 1 to {MOST_TRIALS:,} trials, and at least 1 of them runs in parallel."
    if search.max_run is not None and not search.max_run > 0:
        yield "tuning.max_run must be a positive number of seconds."
    yield from _criteria_and_parents_problems(search)
    yield from _hyperbands_problems(search)


def _criteria_and_parents_problems(search: Search) -> Iterator[str]:
    if search.target is not None and not math.isfinite(search.target):
        yield f"tuning.target must be a finite number, not {search.target}."
    if search.patience is not None and search.patience < 1:
        yield f"tuning.patience must be 1 or more trials, not {search.patience}."
    if search.transfer_learning and not search.warm_start:
        yield "tuning.transfer_learning needs the earlier tunings to learn from, in tuning.warm_start."
    if search.warm_start and search.strategy == "grid":
        yield "A grid cannot have a warm start: it tries every combination, whatever is known of them."


def _hyperbands_problems(search: Search) -> Iterator[str]:
    if search.strategy != "hyperband":
        if search.min_resource is not None or search.max_resource is not None:
            yield "min_resource and max_resource (HyperbandStrategyConfig) are only for the strategy hyperband."
        return
    if search.early_stopping:
        yield "Hyperband stops trials by its own rule, so early stopping must be off."
    least = 1 if search.min_resource is None else search.min_resource
    if search.max_resource is None:
        yield (
            "Hyperband needs max_resource (MaxResource), the most epochs of a trial,"
            f" or a fixed hyperparameter with one of these names: {', '.join(_NAMES_OF_EPOCHS)}."
        )
    elif not 1 <= least <= search.max_resource:
        yield f"min_resource must be from 1 to max_resource, which is {search.max_resource}, not {least}."


def _fault(each: Range | list[Any], strategy: str) -> str | None:
    """What is wrong with a range, as the end of a sentence about it."""
    if isinstance(each, list):
        return _list_fault(each)
    if any(isinstance(end, int) and abs(end) > _LARGEST_WHOLE for end in (each.min, each.max)):
        return f"must have whole numbers of at most {_LARGEST_WHOLE:,}, on either side of 0"
    if not -math.inf < each.min <= each.max < math.inf:
        return f"must run from a number up to another, not from {each.min} to {each.max}"
    if strategy == "grid" and not each.is_whole:
        return "must be a list of values, or whole numbers, for a grid"
    if each.scale == "log" and each.min <= 0:
        return "must lie above 0 for a logarithmic scale"
    if each.scale == "reverse_log" and (each.is_whole or each.min < 0 or each.max >= 1):
        return "must lie from 0.0 to below 1 for a reverse logarithmic scale"
    return None


def _list_fault(values: list[Any]) -> str | None:
    if not values:
        return "is empty"
    if len(values) > _MOST_VALUES:
        return f"has {len(values):,} values, and may have {_MOST_VALUES:,}"
    if any(isinstance(value, str) and "\0" in value for value in values):
        return "holds a NUL character, which cannot be passed to a process"
    return None
