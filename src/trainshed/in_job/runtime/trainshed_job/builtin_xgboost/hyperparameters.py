"""The algorithm's hyperparameters: their names, their ranges, and the rules between them."""

from __future__ import annotations

import difflib
import json
import math
import re
from contextlib import suppress
from typing import Any, Callable, Iterator, Mapping

from trainshed_job.builtin_xgboost import metrics
from trainshed_job.builtin_xgboost.errors import UserError, warn
from trainshed_job.builtin_xgboost.image import Image

# Turns a hyperparameter's text into its value. Its ValueError says what the text must be.
Parser = Callable[[str], Any]


def _number(kind: type, low: float, high: float = math.inf, *, without: tuple[float, ...] = ()) -> Parser:
    """A parser of numbers from `low` to `high`. `without` are the ends that do not belong to the range."""
    wanted = "a whole number" if kind is int else "a number"
    wanted += f" above {low}" if low in without else f" of at least {low}"
    if high < math.inf:
        wanted += f" and below {high}" if high in without else f" and at most {high}"

    def parse(text: str) -> Any:
        with suppress(ValueError):
            value = kind(text)
            if low <= value <= high and value not in without:
                return value
        raise ValueError(wanted)

    return parse


def _choice(choices: str) -> Parser:
    """A parser of one of these words."""

    def parse(text: str) -> str:
        if text not in choices.split():
            raise ValueError(f"one of {', '.join(choices.split())}")
        return text

    return parse


def _list_of(parse_item: Parser) -> Parser:
    """A parser of a list with commas."""

    def parse(text: str) -> list[Any]:
        try:
            return [parse_item(item.strip()) for item in text.split(",")]
        except ValueError as error:
            raise ValueError(f"a list with commas, each item of which is {error}") from None

    return parse


def _shaped(pattern: str, wanted: str) -> Parser:
    """A parser of a text that XGBoost reads itself, and that has this pattern once its spaces are gone."""

    def parse(text: str) -> str:
        bare = "".join(text.split())
        if not re.fullmatch(pattern, bare):
            raise ValueError(wanted)
        return bare

    return parse


def _boolean(text: str) -> str:
    return _choice("true false")(text.lower())


def _metric(text: str) -> str:
    if re.fullmatch(r"(error|ndcg|map)@[0-9]*\.?[0-9]+", text):
        return text
    return _choice(" ".join(sorted(metrics.NAMES)))(text)


def _objective_metric(text: str) -> tuple[str, str]:
    """The channel and the metric in a text such as validation:auc."""
    channel, _, metric = text.partition(":")
    with suppress(ValueError):
        return _choice("train validation")(channel), _metric(metric)
    raise ValueError("one of the algorithm's metrics, such as validation:auc")


_OBJECTIVES = """
    binary:hinge binary:logistic binary:logitraw count:poisson multi:softmax multi:softprob rank:map rank:ndcg
    rank:pairwise reg:absoluteerror reg:gamma reg:linear reg:logistic reg:pseudohubererror reg:squarederror
    reg:squaredlogerror reg:tweedie survival:aft survival:cox
"""
_LINEAR_UPDATERS = ("shotgun", "coord_descent")
_UPDATERS = "grow_colmaker distcol grow_histmaker grow_skmaker grow_quantile_histmaker sync refresh prune"
_INDEXES = r"\[[0-9]+(,[0-9]+)*\]"

_PARSERS_BY_NAMES: dict[str, Parser] = {
    "num_round early_stopping_rounds nthread num_parallel_tree _num_cv_round": _number(int, 1),
    "num_class _kfold prob_buffer_row": _number(int, 2),
    "max_depth max_leaves max_bin": _number(int, 0),
    "csv_weights refresh_leaf one_drop silent": _number(int, 0, 1),
    "verbosity": _number(int, 0, 3),
    "seed": _number(int, -(2**31) + 1, 2**31 - 2),
    "gamma lambda alpha min_child_weight max_delta_step base_score aft_loss_distribution_scale": _number(float, 0),
    "eta rate_drop skip_drop lambda_bias": _number(float, 0, 1),
    "subsample colsample_bytree colsample_bylevel colsample_bynode": _number(float, 0, 1, without=(0,)),
    "sketch_eps": _number(float, 0, 1, without=(0, 1)),
    "scale_pos_weight": _number(float, 0, without=(0,)),
    "tweedie_variance_power": _number(float, 1, 2, without=(1, 2)),
    "save_model_on_termination use_dask_gpu_training deterministic_histogram single_precision_histogram": _boolean,
    "objective": _choice(_OBJECTIVES),
    "booster": _choice("gbtree gblinear dart"),
    "tree_method": _choice("auto exact approx hist gpu_hist"),
    "grow_policy": _choice("depthwise lossguide"),
    "process_type": _choice("default update"),
    "dsplit": _choice("row col"),
    "predictor": _choice("auto cpu_predictor gpu_predictor"),
    "sampling_method": _choice("uniform gradient_based"),
    "sample_type": _choice("uniform weighted"),
    "normalize_type": _choice("tree forest"),
    "aft_loss_distribution": _choice("normal logistic extreme"),
    "updater": _list_of(_choice(" ".join([_UPDATERS, *_LINEAR_UPDATERS]))),
    "monotone_constraints": _shaped(r"\((-1|0|1)(,(-1|0|1))*,?\)", "-1, 0 or 1 for each feature, such as (1,0,-1)"),
    "interaction_constraints": _shaped(rf"\[{_INDEXES}(,{_INDEXES})*\]", "lists of features, such as [[1,2],[3,4]]"),
    "eval_metric": _list_of(_metric),
    "_tuning_objective_metric": _objective_metric,
}
_PARSERS = {name: parser for names, parser in _PARSERS_BY_NAMES.items() for name in names.split()}
_ALIASES = {"learning_rate": "eta", "min_split_loss": "gamma", "reg_lambda": "lambda", "reg_alpha": "alpha"}
_LAST_RELEASES = {"silent": (1, 0), "single_precision_histogram": (1, 5)}  # of the images that take these


def parse(sent: Mapping[str, str], image: Image) -> dict[str, Any]:
    """The checked values of the texts in hyperparameters.json, under their main names. Raises `UserError`."""
    values: dict[str, Any] = {}
    for written, encoded in sent.items():
        if written.startswith("sagemaker_"):
            continue
        name = _ALIASES.get(written, written)
        if name in values:
            raise UserError(f'The hyperparameter "{name}" is given twice, under two of its names.')
        values[name] = _value(name, _decoded(name, encoded), image)
    if "num_round" not in values:
        raise UserError('The hyperparameter "num_round" is required.')
    if not image.is_first:
        for conflict in _conflicts(values):
            raise UserError(conflict)
    return values


def _decoded(name: str, text: str) -> str:
    """A hyperparameter's plain text. A job file's values come as JSON, and may be lists."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if isinstance(value, list) and name != "interaction_constraints":
        joined = ",".join(map(str, value))
        return f"({joined})" if name == "monotone_constraints" else joined
    return value if isinstance(value, str) else text


def _value(name: str, text: str, image: Image) -> Any:
    """The value of one hyperparameter."""
    if name not in _PARSERS:
        nearest = difflib.get_close_matches(name, [*_PARSERS, *_ALIASES], n=1)
        complaint = f'The XGBoost algorithm has no hyperparameter "{name}".'
        if nearest:
            complaint += f' Did you mean "{nearest[0]}"?'
        if not image.is_first:
            raise UserError(complaint)
        warn(f"{complaint} XGBoost gets it unchecked, and may ignore it.")  # that image's own list is not known
        return text
    last = _LAST_RELEASES.get(name)
    if last and image.release > last:
        raise UserError(f'The hyperparameter "{name}" is only for XGBoost {last[0]}.{last[1]} and older. Leave it out.')
    try:
        return _PARSERS[name](text)
    except ValueError as wanted:
        raise UserError(f'The hyperparameter "{name}" must be {wanted}, not {text!r}.') from None


def _conflicts(values: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each pair of hyperparameters that do not go together."""
    objective = values.get("objective", "reg:squarederror")
    named_metrics = values.get("eval_metric", [])
    method = values.get("tree_method")
    if objective.startswith("multi:") and "num_class" not in values:
        yield f'The objective {objective} needs the hyperparameter "num_class".'
    if "auc" in named_metrics and not objective.startswith(("binary:", "rank:")):
        yield f"The metric auc needs a binary: or a rank: objective, and not {objective}."
    if "aft-nloglik" in named_metrics and objective != "survival:aft":
        yield f"The metric aft-nloglik needs the objective survival:aft, and not {objective}."
    if "monotone_constraints" in values and method not in ("exact", "hist"):
        yield "monotone_constraints needs the tree_method exact or hist."
    if "interaction_constraints" in values and method not in ("exact", "hist", "approx"):
        yield "interaction_constraints needs the tree_method exact, hist or approx."
    if "updater" in values:
        yield from _updater_conflicts(values["updater"], values)


def _updater_conflicts(updaters: list[str], values: Mapping[str, Any]) -> Iterator[str]:
    linear = [name for name in updaters if name in _LINEAR_UPDATERS]
    growers = [name for name in updaters if name.startswith("grow_") or name == "distcol"]
    if values.get("booster") == "gblinear":
        if len(updaters) > 1 or not linear:
            yield "The booster gblinear takes one updater: shotgun or coord_descent."
    elif linear:
        yield f"The updater {linear[0]} is only for the booster gblinear."
    elif values.get("process_type") == "update" and not set(updaters) <= {"refresh", "prune"}:
        yield "The process_type update takes only the updaters refresh and prune."
    elif len(growers) > 1:
        yield f"Only one updater may grow trees, and {' and '.join(growers)} all do."
