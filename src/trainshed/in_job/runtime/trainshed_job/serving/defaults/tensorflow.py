"""The default handlers for TensorFlow, where a script has some of the Python handlers."""

from __future__ import annotations

from typing import Any

from trainshed_job.serving import keras_files
from trainshed_job.serving.defaults.base import Defaults


class TensorFlow(Defaults):
    """Loads a Keras file. Requests are read and answered as for any model with a `predict` method."""

    def load(self, folder: str) -> Any:
        return keras_files.load(folder) if keras_files.folder_with_one(folder) else super().load(folder)
