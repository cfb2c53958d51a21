"""Choosing the next trial's hyperparameters."""

import bisect
import random
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from trainshed.tuning.search import Range, Search, as_text
from trainshed.tuning.state import Parent
from trainshed.tuning.warm_start import lessons

_LOG_FROM_RATIO = 100
_SEED_BITS = 32


class Sampler:
    """Draws hyperparameters by the search's strategy: from a grid, at random, or by Optuna's TPE.

    `earlier` holds the values of the trials that a resumed tuning already has, by their numbers. `parents` are those
    of a warm start.
    """

    def __init__(
        self, search: Search, earlier: Mapping[int, Mapping[str, Any]] | None = None, parents: Sequence[Parent] = ()
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        earlier = earlier or {}
        self._search = search
        self._open: dict[int, int] = {}  # Optuna's numbers of the trials that have not ended, by ours
        self._distributions = {name: _distribution(each) for name, each in search.ranges.items()}
        self._first_trials = min(10, max(3, search.count // 4))  # which TPE draws at random, unless it has parents
        self._guide: optuna.Study | None = None  # draws the first trials from what the parents did on other data
        seed = _seed(search, len(earlier) + sum(len(parent.trials) for parent in parents))
        if search.strategy not in ("bayesian", "hyperband"):  # the others do not learn
            self._study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            return
        self._study = _learning_study(self._first_trials, seed)
        for number, values in earlier.items():
            self._recall(number, values)
        if search.transfer_learning:
            self._guide = _learning_study(1, seed)
        for parent in parents:
            self._inherit(parent)

    def ask(self, number: int) -> dict[str, Any]:
        """The hyperparameters of the trial with this number, which starts from 0."""
        if self._search.strategy == "grid":
            return self._grid_point(number)
        if self._guide and number < self._first_trials:
            self._study.enqueue_trial(self._guide.ask(self._distributions).params)
        trial = self._study.ask(self._distributions)
        self._open[number] = trial.number
        drawn = trial.params
        return {name: _from_optuna(drawn[name], each) for name, each in self._search.ranges.items()}

    def tell(self, number: int, objective: float | None) -> None:
        """Learn from a trial that has ended. None means that it gave no objective."""
        trial = self._open.pop(number, None)
        if trial is None:
            return
        if objective is None:
            self._study.tell(trial, state=TrialState.FAIL)
        else:
            self._study.tell(trial, self._search.loss(objective))

    def _inherit(self, parent: Parent) -> None:
        """Learn from a parent's trials. On other data only their order means anything, so the guide gets that."""
        taught = list(lessons(parent, self._search))
        losses = sorted(loss for _, loss in taught)
        for values, loss in taught:
            drawn = {name: _to_optuna(values[name], each) for name, each in self._search.ranges.items()}
            value = bisect.bisect_left(losses, loss) / len(losses) if self._guide else loss
            trial = optuna.create_trial(value=value, params=drawn, distributions=self._distributions)
            (self._guide or self._study).add_trial(trial)

    def _recall(self, number: int, values: Mapping[str, Any]) -> None:
        """Take in a trial that an earlier tuner drew, as one that has not ended."""
        try:
            drawn = {name: _to_optuna(values[name], each) for name, each in self._search.ranges.items()}
            trial = optuna.create_trial(state=TrialState.RUNNING, params=drawn, distributions=self._distributions)
        except (KeyError, TypeError, ValueError):  # its job's settings are damaged, so nothing can be learnt from it
            return
        self._study.add_trial(trial)
        self._open[number] = len(self._open)  # Optuna numbers them in order, and none has ended yet

    def _grid_point(self, number: int) -> dict[str, Any]:
        """The combination with this number. The last range changes fastest."""
        point = {}
        for name, each in reversed(self._search.ranges.items()):
            axis: Sequence[Any] = each if isinstance(each, list) else range(int(each.min), int(each.max) + 1)
            number, place = divmod(number, len(axis))
            point[name] = axis[place]
        return dict(reversed(point.items()))


def _learning_study(at_random: int, seed: int | None) -> optuna.Study:
    """A study that draws by TPE, once it knows so many trials."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=at_random, seed=seed, constant_liar=True)
    return optuna.create_study(sampler=sampler)


def _seed(search: Search, trials: int) -> int | None:
    """The seed of a tuner that starts after so many trials. With the first one's, it would draw their values again."""
    if search.seed is None:
        return None
    if not trials:
        return int(search.seed % 2**_SEED_BITS)
    return random.Random(f"{search.seed} after {trials}").getrandbits(_SEED_BITS)


def _distribution(each: Range | list[Any]) -> BaseDistribution:
    """What Optuna draws from, for a range or a list."""
    if isinstance(each, list):  # by their places, since Optuna takes no lists or tables as choices
        return CategoricalDistribution(range(len(each)))
    if each.scale == "reverse_log":
        return FloatDistribution(1 - each.max, 1 - each.min, log=True)
    is_log = each.scale == "log" or (each.scale == "auto" and 0 < each.min <= each.max / _LOG_FROM_RATIO)
    if each.is_whole:
        return IntDistribution(int(each.min), int(each.max), log=is_log)
    return FloatDistribution(each.min, each.max, log=is_log)


def _from_optuna(drawn: Any, each: Range | list[Any]) -> Any:
    """The hyperparameter's value, given what Optuna drew from `_distribution`."""
    if isinstance(each, list):
        return each[drawn]
    if each.scale == "reverse_log":
        return min(each.max, max(each.min, 1 - drawn))  # rounding may have taken it just outside
    return drawn


def _to_optuna(value: Any, each: Range | list[Any]) -> float:
    """The reverse of `_from_optuna`. A tuning from the SageMaker API has noted its values as text."""
    if isinstance(each, list):
        return [as_text(choice) for choice in each].index(as_text(value))
    if each.scale == "reverse_log":
        return 1 - float(value)
    return int(value) if each.is_whole else float(value)
