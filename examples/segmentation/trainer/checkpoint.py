"""Keeps the weights that scored best."""

from __future__ import annotations

import math
from pathlib import Path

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
