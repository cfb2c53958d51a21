"""Trains one Booster, round by round.

This does what `xgboost.train` does, whose callbacks, custom metrics and early stopping differ between versions.
"""

from __future__ import annotations

import json
import threading
from typing import Any, NamedTuple

import numpy
import xgboost

from trainshed_job.builtin_xgboost import cluster, metrics
from trainshed_job.builtin_xgboost.checkpoints import Checkpoints
from trainshed_job.builtin_xgboost.errors import warn
from trainshed_job.builtin_xgboost.image import RELEASE
from trainshed_job.builtin_xgboost.settings import Settings

_BEST_ATTRIBUTE = "trainshed_best"  # of a Booster, so that early stopping goes on from a checkpoint


class Best(NamedTuple):
    """The round with the best value of the metric that early stopping watches."""

    metric: str  # as it is printed, such as validation-auc
    round: int
    value: float


class Result(NamedTuple):
    """How one Booster's training has ended."""

    booster: xgboost.Booster
    scores: dict[str, float]  # after its last round, by printed name
    was_stopped: bool  # by a signal


class Training:
    """The training of one Booster. All hosts run it in step, and only the first prints and has `checkpoints`."""

    def __init__(
        self,
        settings: Settings,
        data: dict[str, xgboost.DMatrix],
        checkpoints: Checkpoints | None,
        stop: threading.Event,
    ) -> None:
        self._settings = settings
        self._data = data  # by channel, with "train" first
        self._checkpoints = checkpoints
        self._stop = stop
        self._best: Best | None = None

    def run(self) -> Result:
        """Train from the latest checkpoint to the last round, an early stop or a signal."""
        booster, done = self._restored()
        scores = self._scores(booster, done - 1) if done else {}
        if self._best and self._best.metric != self._watched(scores):
            self._best = None
        if done and self._is_finished(done):
            self._say(report(done - 1, scores))
        was_stopped = False
        while not (was_stopped or self._is_finished(done)):
            booster.update(self._data["train"], done)
            scores = self._scores(booster, done)
            self._note_best(booster, done, scores)
            cluster.end_round(booster)
            done += 1
            if self._checkpoints:
                self._checkpoints.save_if_due(booster, done)
            self._say(report(done - 1, scores))
            was_stopped = bool(cluster.total(numpy.array([int(self._stop.is_set())])).any())
        if self._checkpoints:
            self._checkpoints.save(booster, done)
        return Result(self._final(booster, done), scores, was_stopped)

    def _restored(self) -> tuple[xgboost.Booster, int]:
        """A new Booster or the latest checkpoint's, and how many rounds it has."""
        done, content = self._checkpoints.latest() if self._checkpoints else (0, b"")
        done = int(cluster.total(numpy.array([done]))[0])
        content = cluster.from_first_host(content)
        parameters = [*self._settings.parameters.items()]
        parameters += [("eval_metric", name) for name in self._settings.xgboosts_metrics]
        booster = xgboost.Booster(
            dict(self._settings.parameters), list(self._data.values()), bytearray(content) or None
        )
        booster.set_param(parameters)
        if done:
            self._say(f"Resuming from a checkpoint with {done} of {self._settings.rounds} rounds")
            noted = booster.attr(_BEST_ATTRIBUTE)
            self._best = Best(*json.loads(noted)) if noted and self._settings.patience else None
        return booster, done

    def _is_finished(self, done: int) -> bool:
        patience = self._settings.patience
        is_out_of_patience = bool(patience and self._best and done - 1 - self._best.round >= patience)
        return is_out_of_patience or done >= self._settings.rounds

    def _scores(self, booster: xgboost.Booster, round_number: int) -> dict[str, float]:
        """Every metric on each channel, over all hosts."""
        scores: dict[str, float] = {}
        for channel, matrix in self._data.items():
            _round, *printed = booster.eval_set([(matrix, channel)], round_number).split()
            scores.update((name, float(value)) for name, value in (each.rsplit(":", 1) for each in printed))
            own = self._own_scores(booster, matrix)
            scores.update((f"{channel}-{name}", value) for name, value in own.items())
        return scores

    def _own_scores(self, booster: xgboost.Booster, matrix: xgboost.DMatrix) -> dict[str, float]:
        """The metrics that XGBoost does not compute."""
        of_classes = [name for name in self._settings.metrics if name in metrics.OF_CLASSES]
        of_errors = [name for name in self._settings.metrics if name in metrics.OF_ERRORS]
        if not (of_classes or of_errors):
            return {}
        predictions = booster.predict(matrix)
        scores: dict[str, float] = {}
        if of_classes:
            classes = metrics.classes_of(predictions, self._settings.objective)
            count = self._settings.parameters.get("num_class", 2)
            confusion = cluster.total(metrics.confusion(matrix.get_label(), classes, count))
            scores.update((name, float(metrics.of_confusion(name, confusion))) for name in of_classes)
        if of_errors:
            totals = cluster.total(metrics.error_totals(matrix.get_label(), predictions))
            scores.update((name, float(metrics.of_error_totals(name, totals))) for name in of_errors)
        return scores

    def _watched(self, scores: dict[str, float]) -> str:
        """The printed name of the metric for early stopping: on the last channel, the named one or the default."""
        channel = list(self._data)[-1]
        names = [name for name in scores if name.startswith(f"{channel}-")]
        named = f"{channel}-{self._settings.watched_metric}"
        alike = [name for name in names if name.partition("@")[0] == named.partition("@")[0]]
        return named if named in names else (alike or names)[-1]

    def _note_best(self, booster: xgboost.Booster, round_number: int, scores: dict[str, float]) -> None:
        if not self._settings.patience:
            return
        name = self._watched(scores)
        sign = 1 if metrics.is_maximized(name.partition("-")[2]) else -1
        if self._best is None or sign * scores[name] > sign * self._best.value:
            self._best = Best(name, round_number, scores[name])
            booster.set_attr(**{_BEST_ATTRIBUTE: json.dumps(self._best)})

    def _final(self, booster: Any, done: int) -> xgboost.Booster:
        """The model to keep, which knows its best round by the names that `xgboost.train` gives it."""
        best = self._best
        best_round = best.round if best else done - 1
        is_linear = self._settings.parameters.get("booster") == "gblinear"
        booster.set_attr(**{_BEST_ATTRIBUTE: None})
        if best:
            self._say(f"The best round is {best.round}, where {best.metric} was {best.value:.5f}")
        if best_round < done - 1 and is_linear:
            warn("A linear model cannot go back to its best round, so the last one is kept.")
        elif best_round < done - 1 and not self._settings.image.pickles_model:
            booster = booster[: best_round + 1]
        if best:
            booster.set_attr(best_iteration=str(best.round), best_score=str(best.value))
        if RELEASE < (2, 0):  # there these are plain attributes, which only a pickle keeps
            booster.best_iteration = best_round
            trees_per_round = 0 if is_linear else self._settings.parameters.get("num_parallel_tree", 1)
            booster.best_ntree_limit = (best_round + 1) * trees_per_round
            if best:
                booster.best_score = best.value
        return booster

    def _say(self, line: str) -> None:
        if self._checkpoints:
            print(line, flush=True)


def report(round_number: int, scores: dict[str, float]) -> str:
    """The line of one round, as the image's metric definitions expect it."""
    return "\t".join([f"[{round_number}]", *(f"{name}:{value:.5f}" for name, value in scores.items())])
