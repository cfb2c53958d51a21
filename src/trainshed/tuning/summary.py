"""A tuning and its trials in words, for people. Secrets are hidden, and no text can drive a terminal."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from trainshed.core import spellings
from trainshed.core.redaction import Redactor
from trainshed.core.status import Status
from trainshed.core.text import counted, one_line, some_of
from trainshed.tuning.search import Range, Search
from trainshed.tuning.state import Plan, State
from trainshed.tuning.trials import Trial

_VALUES_SHOWN = 20


class Secrets:
    """Hides a tuning's secrets in copies of its parts. A trial's error may repeat any of them.

    `plan` is the plan with no secrets in its hyperparameters and ranges.
    """

    def __init__(self, plan: Plan) -> None:
        spec = plan.spec
        self._redactor = Redactor()
        self._redactor.value([spec.environment, spec.args, spec.requirements, spec.address])
        ranges = {name: self._range(name, each) for name, each in plan.search.ranges.items()}
        spec = replace(spec, hyperparameters=self._redactor.value(spec.hyperparameters))
        parents = [
            replace(parent, trials=list(map(self.trial, parent.trials)), fixed=self._redactor.value(parent.fixed))
            for parent in plan.parents
        ]
        self.plan = replace(plan, spec=spec, search=replace(plan.search, ranges=ranges), parents=parents)

    def trial(self, trial: Trial) -> Trial:
        values = self._redactor.value(trial.values)
        return replace(trial, values=values, failure=trial.failure and self._redactor.message(trial.failure))

    def state(self, state: State) -> State:
        trials = [self.trial(trial) for trial in state.trials]
        return replace(state, trials=trials, failure=state.failure and self._redactor.message(state.failure))

    def _range(self, name: str, each: Range | list[Any]) -> Range | list[Any]:
        if isinstance(each, Range):
            return each
        return [self._redactor.value({name: value})[name] for value in each]


def trial_lines(plan: Plan, states: Iterable[State], since: float) -> Iterator[str]:
    """A line for each trial that ends after `since`, as soon as a state tells of it."""
    secrets = Secrets(plan)
    shown: dict[str, float | None] = {}  # when each had ended; a resumed trial ends again

    for state in states:
        for trial in state.trials:
            if trial.status.ended:
                is_news = shown.get(trial.name, -1) != trial.ended_at and (trial.ended_at or since) >= since
            else:
                is_news = state.status.ended  # it has outlived its tuner
            if is_news:
                shown[trial.name] = trial.ended_at
                safe = secrets.trial(trial)
                yield f"{trial.name}  {result_text(safe, plan.search):10}  {values_text(safe, plan)}"


def result_text(trial: Trial, search: Search) -> str:
    """A trial's objective, or why it has none."""
    if not trial.status.ended:
        return trial.status.value
    if trial.objective is None:
        return f"{trial.status}, {cause_text(trial, search)}"
    if trial.status is Status.COMPLETED:
        return f"{trial.objective:.6g}"
    return f"{trial.objective:.6g} ({trial.status})"


def cause_text(trial: Trial, search: Search) -> str:
    """Why a trial that has ended has no objective, in one line."""
    cause = trial.failure or f"no {search.objective}"
    return one_line(cause.partition("\n")[0])


def values_text(trial: Trial, plan: Plan) -> str:
    """The hyperparameters that were drawn for a trial, as NAME=VALUE."""
    values = spellings.restored(trial.values, plan.spec.spellings)
    return " ".join(f"{one_line(name)}={value_text(value)}" for name, value in values.items())


def value_text(value: Any) -> str:
    """A hyperparameter's value as JSON, with a number as it was written."""
    text = spellings.as_json(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    return one_line(text)


def range_text(name: str, plan: Plan) -> str:
    """The values that are tried for a hyperparameter: "1, 2, 4", or "0.1 to 0.9"."""
    each = plan.search.ranges[name]
    if isinstance(each, list):
        written = (spellings.restored({name: value}, plan.spec.spellings)[name] for value in each)
        return some_of(list(map(value_text, written)), _VALUES_SHOWN)
    scale = "" if each.scale == "auto" else f", {each.scale}"
    return f"{each.min} to {each.max}{scale}"


def progress_text(state: State, search: Search) -> str:
    """How many trials there are, and what has become of them: "4 of 10 trials: 3 completed, 1 running"."""
    counts = Counter(trial.status.lower() if trial.status.ended else "running" for trial in state.trials)
    text = counted(search.count, "trial")
    if len(state.trials) != search.count:
        text = f"{len(state.trials):,} of {text}"
    parts = [f"{counts[word]:,} {word}" for word in ("completed", "failed", "stopped", "running") if counts[word]]
    is_plain = counts.keys() <= {"completed"}
    return text if is_plain else f"{text}: {', '.join(parts)}"
