"""Choosing the next trial's hyperparameters."""

import itertools
from typing import Any

import optuna

from trainshed.tuning.search import Range, Search

_LOG_FROM_RATIO = 100


class Sampler:
    """Draws hyperparameters by the search's strategy: from a grid, at random, or by Optuna's TPE."""

    def __init__(self, search: Search) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._search = search
        self._open: dict[int, optuna.Trial] = {}
        seed = None if search.seed is None else search.seed % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if search.strategy == "bayesian":
            at_random = min(10, max(3, search.count // 4))
            sampler = optuna.samplers.TPESampler(n_startup_trials=at_random, seed=seed, constant_liar=True)
        self._study = optuna.create_study(sampler=sampler)
        self._grid = itertools.product(*map(self._axis, search.ranges.values())) if search.strategy == "grid" else None

    def ask(self, number: int) -> dict[str, Any]:
        """The hyperparameters of the trial with this number."""
        if self._grid:
            return dict(zip(self._search.ranges, next(self._grid), strict=True))
        trial = self._open[number] = self._study.ask()
        return {name: _suggest(trial, name, each) for name, each in self._search.ranges.items()}

    def tell(self, number: int, objective: float | None) -> None:
        """Learn from a trial that has ended. None means that it gave no objective."""
        trial = self._open.pop(number, None)
        if trial:
            if objective is None:
                self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                self._study.tell(trial, self._search.loss(objective))

    def _axis(self, each: Range | list[Any]) -> Any:
        """The values of one range in a grid."""
        return each if isinstance(each, list) else range(int(each.min), int(each.max) + 1)[: self._search.count]


def _suggest(trial: optuna.Trial, name: str, each: Range | list[Any]) -> Any:
    """Let Optuna choose one value from a range or a list."""
    if isinstance(each, list):  # by their places, since Optuna takes no lists or tables as choices
        return each[trial.suggest_categorical(name, range(len(each)))]
    if each.scale == "reverse_log":
        return min(each.max, max(each.min, 1 - trial.suggest_float(name, 1 - each.max, 1 - each.min, log=True)))
    is_log = each.scale == "log" or (each.scale == "auto" and 0 < each.min <= each.max / _LOG_FROM_RATIO)
    if each.is_whole:
        return trial.suggest_int(name, int(each.min), int(each.max), log=is_log)
    return trial.suggest_float(name, each.min, each.max, log=is_log)
