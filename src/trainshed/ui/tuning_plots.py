"""A tuning's plots as plain data, which `static/tuning.js` draws."""

import math
from typing import Any, Literal, NotRequired, TypedDict

from trainshed.tuning.search import Range
from trainshed.tuning.trials import Trial
from trainshed.ui.renderer import number_text, setting_text, value_text
from trainshed.ui.tuning_view import TuningView, is_number

# Each point is an element of the page, and many more of them make it slow.
_POINTS_IN_ALL_PLOTS = 4000
_FEWEST_POINTS_IN_A_PLOT = 100
_SHARE_OF_BEST_POINTS = 0.2
_LOG_FROM_RATIO = 100  # as for the scale `auto`
_FEW_WHOLE_NUMBERS = 10
_TIME_UNITS = {"hours": 3600, "minutes": 60}
_LEAST_TIME_UNITS = 3


class Axis(TypedDict):
    """One axis of a plot. It has either labels, which stand at 0, 1, 2 and so on, or a scale."""

    title: str
    labels: NotRequired[list[str]]
    scale: NotRequired[Literal["linear", "log"]]
    tick_step: NotRequired[int]


class Point(TypedDict):
    """One trial in a plot."""

    trial: str
    x: float
    y: float | None
    label: str
    is_best: bool


class Plot(TypedDict):
    """The trials' objectives against the time, or against one hyperparameter."""

    title: str
    note: str
    x: Axis
    y: Axis
    points: list[Point]
    line: list[tuple[float, float]]


def plots(view: TuningView) -> list[Plot]:
    """The best value over time, and then a plot for each hyperparameter. There are none until a trial has a value."""
    scored = [trial for trial in view.trials if trial.objective is not None]
    if not scored:
        return []
    most = max(_POINTS_IN_ALL_PLOTS // (len(view.search.ranges) + 1), _FEWEST_POINTS_IN_A_PLOT)
    drawn = [view.shown(trial) for trial in _thinned(scored, most, view)]
    note = f"{len(drawn):,} of {len(scored):,} trials" if len(drawn) < len(scored) else ""
    objectives = [trial.objective or 0 for trial in scored]
    y_axis = _number_axis(view.search.objective, min(objectives), max(objectives), "auto")

    unit, unit_s = _time_unit(max(_age_at_end(trial, view) for trial in scored))
    points = [_point(trial, _age_at_end(trial, view) / unit_s, "", view) for trial in drawn]
    line = [(age_s / unit_s, value) for age_s, value in _best_over_time(scored, view)]
    time_axis = Axis(title=unit, scale="linear")
    result = [Plot(title="Best value over time", note=note, x=time_axis, y=y_axis, points=points, line=line)]
    for name, each in view.search.ranges.items():
        if isinstance(each, Range):
            x_axis, points = _against_range(name, each, drawn, view)
        else:
            x_axis, points = _against_list(name, each, drawn, view)
        result.append(Plot(title=name, note=note, x=x_axis, y=y_axis, points=points, line=[]))
    return result


def _thinned(trials: list[Trial], most: int, view: TuningView) -> list[Trial]:
    """At most so many trials: the best ones, and an even sample of the others from good to bad."""
    if len(trials) <= most:
        return trials
    ranked = sorted(trials, key=lambda trial: view.search.loss(trial.objective or 0))
    best_count = round(most * _SHARE_OF_BEST_POINTS)
    others = ranked[best_count:]
    stride = math.ceil(len(others) / (most - best_count))
    return ranked[:best_count] + others[::-stride]  # from the end, so that the worst is among them


def _best_over_time(scored: list[Trial], view: TuningView) -> list[tuple[float, float]]:
    """The tuning's age and its best value, at each trial that improved on it and at the last trial."""
    line: list[tuple[float, float]] = []
    by_end = sorted(scored, key=lambda trial: _age_at_end(trial, view))
    for trial in by_end:
        objective = trial.objective or 0
        if not line or view.search.loss(objective) < view.search.loss(line[-1][1]):
            line.append((_age_at_end(trial, view), objective))
    return [*line, (_age_at_end(by_end[-1], view), line[-1][1])]


def _age_at_end(trial: Trial, view: TuningView) -> float:
    """The seconds from the tuning's start to a trial's end."""
    return (trial.ended_at or trial.created_at) - view.record.created_at


def _time_unit(seconds: float) -> tuple[str, int]:
    """The name and the seconds of the unit that suits an axis of this length."""
    for name, unit_s in _TIME_UNITS.items():
        if seconds >= _LEAST_TIME_UNITS * unit_s:
            return name, unit_s
    return "seconds", 1


def _number_axis(title: str, lowest: float, highest: float, scale: str) -> Axis:
    spans_powers_of_ten = 0 < lowest <= highest / _LOG_FROM_RATIO
    if scale == "log" or (scale == "auto" and spans_powers_of_ten):
        return Axis(title=title, scale="log")
    return Axis(title=title, scale="linear")


def _against_range(name: str, each: Range, trials: list[Trial], view: TuningView) -> tuple[Axis, list[Point]]:
    axis = _number_axis(name, each.min, each.max, each.scale)
    if each.is_whole and axis["scale"] == "linear" and each.max - each.min <= _FEW_WHOLE_NUMBERS:
        axis["tick_step"] = 1
    points = []
    for trial in trials:
        value = trial.values[name]
        if is_number(value):
            points.append(_point(trial, value, f"{name} = {value_text(value)}\n", view))
    return axis, points


def _against_list(name: str, values: list[Any], trials: list[Trial], view: TuningView) -> tuple[Axis, list[Point]]:
    """The values that were tried, side by side in the order of their list."""
    listed = {setting_text(view.as_written({name: value})[name]): place for place, value in enumerate(values)}
    tried = dict.fromkeys(setting_text(trial.values[name]) for trial in trials)
    labels = sorted(tried, key=lambda label: listed.get(label, len(listed)))
    places = {label: place for place, label in enumerate(labels)}
    points = []
    for trial in trials:
        label = setting_text(trial.values[name])
        points.append(_point(trial, places[label], f"{name} = {label}\n", view))
    return Axis(title=name, labels=labels), points


def _point(trial: Trial, x: float, setting: str, view: TuningView) -> Point:
    label = f"{setting}{view.search.objective} = {number_text(trial.objective or 0)}"
    is_best = view.best is not None and trial.name == view.best.name
    return Point(trial=trial.name, x=x, y=trial.objective, label=label, is_best=is_best)
