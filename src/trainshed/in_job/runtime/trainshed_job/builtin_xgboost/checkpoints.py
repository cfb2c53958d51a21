"""The algorithm's checkpoints: files named xgboost-checkpoint.N, each the model after round N, counted from 0."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

import xgboost

from trainshed_job.builtin_xgboost import model_files
from trainshed_job.builtin_xgboost.errors import cause_of, warn

_NAME = "xgboost-checkpoint"
_MOST_KEPT = 5
_UBJSON_START = b"{L"
_VERSION_BYTES = 64  # at most, at the end of such a model
# Each checkpoint holds all trees so far, so one for every quick round would cost more than the training.
_PAUSE_S = 5.0
_LEAST_WORK_PER_SAVE = 20  # times as long as the last save took


class Checkpoints:
    """The checkpoints in one folder.

    Make it before the hosts are connected: it loads a model, for which XGBoost 1.0 would wait for all of them.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._due_at = 0.0
        self._saved_rounds = self._rounds_of_latest()

    def latest(self) -> tuple[int, bytes]:
        """How many rounds the latest checkpoint that loads has, and its content. With none, 0 and no bytes."""
        rounds = self._saved_rounds
        return rounds, Path(self._path(rounds - 1)).read_bytes() if rounds else b""

    def save_if_due(self, booster: xgboost.Booster, rounds: int) -> None:
        """Save the model that has so many rounds, unless the last checkpoint is recent."""
        if time.monotonic() >= self._due_at:
            self.save(booster, rounds)

    def save(self, booster: xgboost.Booster, rounds: int) -> None:
        """Save the model that has so many rounds, and remove the oldest checkpoints."""
        if rounds == self._saved_rounds:
            return
        began = time.monotonic()
        model_files.save(booster, self._path(rounds - 1), as_pickle=False)
        self._saved_rounds = rounds
        up_to_this = [number for number in self._numbers() if number < rounds]
        for number in up_to_this[:-_MOST_KEPT]:
            os.remove(self._path(number))
        now = time.monotonic()
        self._due_at = now + max(_PAUSE_S, _LEAST_WORK_PER_SAVE * (now - began))

    def _rounds_of_latest(self) -> int:
        for number in reversed(self._numbers()):
            fault = _fault(self._path(number))
            if not fault:
                return number + 1
            warn(f"{self._path(number)} cannot be loaded, and is passed over: {fault}")
        return 0

    def _numbers(self) -> list[int]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        matches = (re.fullmatch(rf"{_NAME}\.(0|[1-9][0-9]*)", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def _path(self, number: int) -> str:
        return f"{self._folder}/{_NAME}.{number}"


def _fault(path: str) -> str | None:
    """Why a checkpoint cannot be loaded. None if it can."""
    content = Path(path).read_bytes()
    # XGBoost reads past the end of a model in UBJSON that is cut short, and may crash. A whole one ends in its version.
    has_ending = content.endswith(b"}") and b"version" in content[-_VERSION_BYTES:]
    if not content or (content.startswith(_UBJSON_START) and not has_ending):
        return "it is cut short"
    try:
        model_files.load_native(path)
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:  # its message may quote the file
        return cause_of(error)
    return None
