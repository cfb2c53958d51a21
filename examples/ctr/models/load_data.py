"""The prepared channel, in the shapes that Hetu's script expects."""

from __future__ import annotations

from typing import Any

import numpy as np
import prepared

ADULT_WIDE_INPUTS = 809
ADULT_PLAIN_COLUMNS = 8


def _require(kind: str) -> None:
    if ("categories" in prepared.about()) != (kind == "adult"):
        raise ValueError(f"This model needs the {kind} data. Add --channel data=FOLDER, from `prepare.py {kind}`.")


def process_sampled_criteo_data(path: str | None = None) -> prepared.Split:
    _require("criteo")
    return prepared.split("train")


def process_all_criteo_data(path: str | None = None, return_val: bool = True) -> tuple[Any, ...]:
    training = process_sampled_criteo_data()
    return tuple(zip(training, prepared.split("test"))) if return_val else training


def load_adult_data(return_val: bool = True) -> tuple[Any, ...]:
    _require("adult")
    return (*_adult("train"), *(_adult("test") if return_val else ()))


def _adult(name: str) -> tuple[Any, Any, Any]:
    """The deep inputs, the wide inputs, and one-hot labels."""
    about, (numbers, ids, labels) = prepared.about(), prepared.split(name)
    if (inputs := sum(about["column_sizes"][:-1]) + 1) > ADULT_WIDE_INPUTS:
        raise ValueError(f"These files make {inputs} wide inputs, and the script has room for {ADULT_WIDE_INPUTS}.")
    places = ids - np.cumsum([0, *about["column_sizes"][:-1]])
    deep = np.hstack([places[:, :ADULT_PLAIN_COLUMNS], (numbers - about["means"]) / about["deviations"]])
    wide = np.zeros((len(ids), ADULT_WIDE_INPUTS), np.float32)
    np.put_along_axis(wide, ids[:, :-1], 1, 1)
    wide[:, -1] = places[:, -1]  # the age band, as a number
    return deep.astype(np.float32), wide, np.hstack([1 - labels, labels])
