"""The channel `data`, as `prepare.py` wrote it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Split(NamedTuple):
    """Mapped from disk, so that only the rows in use take memory."""

    numbers: Any
    ids: Any
    labels: Any

    def take(self, rows: Any) -> Split:
        return Split(*(array[rows] for array in self))


def folder() -> Path:
    return Path(os.environ["SM_CHANNEL_DATA"])


def about() -> dict[str, Any]:
    if not (path := folder() / "about.json").exists():
        raise FileNotFoundError(f"{path} does not exist. The channel must be a folder that prepare.py wrote.")
    return json.loads(path.read_text())


def split(name: str) -> Split:
    files = (folder() / f"{name}_{part}.npy" for part in ("dense_feats", "sparse_feats", "labels"))
    return Split(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))
