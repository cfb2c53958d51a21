"""Starting a search from the results of earlier ones, its parents."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.sagemaker import Kind, parse_hyperparameter
from trainshed.core.spec import JobSpec
from trainshed.store.database import Store
from trainshed.supervisor.runs.liveness import settled
from trainshed.tuning.search import Range, Search, as_text
from trainshed.tuning.state import Parent, Plan, read_state

_CHANNELS_OF_CODE = ("code", "sm_drivers")  # the SDKs upload these anew for each tuning


def read_parents(plan: Plan, store: Store, home: Path) -> list[Parent]:
    """The results of the tunings that a plan names. Raises `InputError` if one of them cannot be its parent."""
    return [_read_parent(name, plan, store, home) for name in dict.fromkeys(plan.search.warm_start)]


def lessons(parent: Parent, search: Search) -> Iterator[tuple[dict[str, Any], float]]:
    """The values and the loss of each of a parent's trials that lies within this search's ranges."""
    for trial in parent.trials:
        given = parent.fixed | trial.values
        found = {name: _within(given[name], each) for name, each in search.ranges.items() if name in given}
        values = {name: matches[0] for name, matches in found.items() if matches}
        if len(values) == len(search.ranges) and trial.objective is not None:
            yield values, search.loss(trial.objective)


def _within(value: Any, each: Range | list[Any]) -> Sequence[Any]:
    """The value as this range has it, in a list that is empty if the range lacks it.

    The SDK puts quotes around the values of a list, and not around the same values when they are fixed.
    """
    plain = _plain_text(value)
    if isinstance(each, list):
        return [choice for choice in each if _plain_text(choice) == plain]
    try:
        number = float(plain)
    except ValueError:
        return []
    if not each.min <= number <= each.max:
        return []
    if each.is_whole:
        return [int(number)] if number.is_integer() else []
    return [number]


def _plain_text(value: Any) -> str:
    return as_text(parse_hyperparameter(as_text(value)))


def _read_parent(name: str, plan: Plan, store: Store, home: Path) -> Parent:
    record = store.runs.find(Kind.TUNING, name)
    if record is None:
        names = [each.name for each in store.runs.of_kind(Kind.TUNING)]
        raise InputError(f'There is no tuning named "{name}" for a warm start.{did_you_mean(name, names)}')
    record = settled(record, store, home)
    earlier = store.runs.spec(record.id, Plan)
    if earlier is None:
        raise InputError(f"Cannot start from {name}: the job store cannot read its plan.")
    if not record.phase.status.ended:
        raise InputError(f"Cannot start from {name}: it is still running.")
    _check_suits(name, earlier, plan)
    trials = read_state(record, earlier.search, store, home).trials
    fixed = {key: value for key, value in earlier.spec.hyperparameters.items() if key in plan.search.ranges}
    return Parent(record.name, [trial for trial in trials if trial.objective is not None], fixed)


def _check_suits(name: str, earlier: Plan, plan: Plan) -> None:
    """Refuse a parent whose objective cannot be compared with the new search's."""
    its = earlier.search
    ours = plan.search
    if (its.goal, its.objective) != (ours.goal, ours.objective):
        raise InputError(
            f'Cannot start from {name}: its aim was to {its.goal} "{its.objective}",'
            f' and this search\'s is to {ours.goal} "{ours.objective}".'
        )
    if not ours.transfer_learning and _data_of(earlier.spec) != _data_of(plan.spec):
        raise InputError(
            f"Cannot start from {name}: its channels have other sources, so its results cannot be compared."
            " Set tuning.transfer_learning = true, or in the SageMaker API the WarmStartType TransferLearning."
        )


def _data_of(spec: JobSpec) -> dict[str, str]:
    channels = spec.channels.items()
    return {name: channel.source.rstrip("/") for name, channel in channels if name not in _CHANNELS_OF_CODE}
