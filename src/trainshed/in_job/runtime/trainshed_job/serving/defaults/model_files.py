"""Telling a model's own file from the metadata that was saved beside it."""

from __future__ import annotations

import os
import sys
from typing import Callable, Sequence

from trainshed_job.serving.messages import RefusalError

_MOST_FILES_NAMED = 8


def only_file(
    folder: str, usual: Sequence[str], suffixes: Sequence[str], is_model: Callable[[str], bool] | None = None
) -> str:
    """The path of the model's file: the first with a usual name, or else the one model with one of these suffixes.

    Among several files, that is the one whose path passes `is_model`, or else the one that is named "model".
    """
    names = sorted(name for name in os.listdir(folder) if os.path.isfile(f"{folder}/{name}"))
    candidates = [name for name in names if name.endswith(tuple(suffixes))]
    found = [name for name in usual if name in names][:1] or candidates
    if len(found) > 1 and is_model:
        found = [name for name in found if is_model(f"{folder}/{name}")] or found
    if len(found) > 1:
        found = [name for name in found if os.path.splitext(name)[0] == "model"]
    if len(found) != 1:
        held = _listed(sorted(os.listdir(folder))) or "nothing"
        raise RefusalError(f"There is no model_fn, and no {usual[0]} or other lone model file. The model holds {held}.")
    (chosen,) = found
    unused = [name for name in candidates if name != chosen]
    if unused:  # one of them may be a scaler, without which the answers are wrong
        print(f"trainshed: The model is {chosen}. Only a model_fn would also use {_listed(unused)}", file=sys.stderr)
    return f"{folder}/{chosen}"


def _listed(names: Sequence[str]) -> str:
    """The first few of these names, with no character that a terminal would act on."""
    return ", ".join(name if name.isprintable() else ascii(name) for name in names[:_MOST_FILES_NAMED])
