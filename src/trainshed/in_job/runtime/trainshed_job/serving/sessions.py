"""Runs a SavedModel in a session, for TensorFlow 1, which has no eager functions."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow as tf

_INTERNAL_PREFIX = "__saved_model_"  # of the signatures that only initialise or train


class SessionModel:
    """A loaded SavedModel, with `signatures` as the result of TensorFlow 2's `tf.saved_model.load` has them."""

    def __init__(self, folder: str, tags: Sequence[str]) -> None:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with session.graph.as_default():
            graph = tf.compat.v1.saved_model.loader.load(session, tags, folder, clear_devices=True)
        self.signatures = {
            name: SessionFunction(session, definition)
            for name, definition in graph.signature_def.items()
            if not name.startswith(_INTERNAL_PREFIX)
        }


class SessionFunction:
    """One signature of a `SessionModel`."""

    def __init__(self, session: Any, definition: Any) -> None:
        self._session = session
        self._inputs = {name: info.name for name, info in definition.inputs.items()}
        self._outputs = {name: info.name for name, info in definition.outputs.items()}

    def run(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs for these inputs, both as arrays by their names."""
        feed = {self._inputs[name]: np.asarray(tensor) for name, tensor in tensors.items()}
        return self._session.run(self._outputs, feed)
