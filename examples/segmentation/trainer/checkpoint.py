"""Keeps the weights that scored best, and all that it takes to go on from the last epoch."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Sequence

import numpy as np
from tensorflow import keras


class BestCheckpoint:
    """`ckpt.weights.h5` in `folder`. Hosts do not share that folder, so only rank 0 should use this."""

    def __init__(self, model: keras.Model, folder: Path) -> None:
        self.model, self.file = model, Path(folder, "ckpt.weights.h5")
        self.score = -math.inf

    def offer(self, score: float) -> None:
        """Save the model's weights if `score` is the highest so far."""
        if score > self.score:
            self.score = score
            self.file.parent.mkdir(parents=True, exist_ok=True)
            partial = self.file.with_name("partial.weights.h5")
            self.model.save_weights(partial)
            partial.replace(self.file)

    def restore(self) -> bool:
        """Load the saved weights, and say whether there were any."""
        if not self.file.exists():
            return False
        self.model.load_weights(self.file)
        return True


class Progress:
    """`progress.npz` in `folder`: the epochs done, the best score, and the model's and optimiser's variables."""

    def __init__(self, variables: Sequence[keras.Variable], best: BestCheckpoint) -> None:
        self.variables, self.best, self.file = variables, best, best.file.with_name("progress.npz")

    def save(self, epochs: int) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        partial = self.file.with_name("partial.npz")
        np.savez(partial, *(variable.numpy() for variable in self.variables), epochs=epochs, score=self.best.score)
        partial.replace(self.file)

    def restore(self) -> int:
        """Returns the epochs done."""
        if not self.file.exists():
            return 0
        with np.load(self.file) as saved:
            for index, variable in enumerate(self.variables):
                variable.assign(saved[f"arr_{index}"])
            self.best.score = float(saved["score"])
            return int(saved["epochs"])
