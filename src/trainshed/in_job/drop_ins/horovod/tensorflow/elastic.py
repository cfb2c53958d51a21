"""Elastic training in TensorFlow."""

from __future__ import annotations

from typing import Any, Sequence

import tensorflow as tf

from horovod.common.elastic import ObjectState, State, run

__all__ = ["ObjectState", "State", "TensorFlowKerasState", "TensorFlowState", "run"]


def _session(given: Any) -> Any:
    return given or tf.compat.v1.get_default_session() or tf.compat.v1.keras.backend.get_session()


def _values(variables: Sequence[Any], session: Any = None) -> list[Any]:
    if tf.executing_eagerly():
        return [variable.numpy() for variable in variables]
    return _session(session).run(variables)


def _assign(variables: Sequence[Any], values: Sequence[Any], session: Any = None) -> None:
    for variable, value in zip(variables, values):
        if tf.executing_eagerly():
            variable.assign(value)
        else:
            variable.load(value, _session(session))


class TensorFlowState(ObjectState):
    def __init__(self, variables: Sequence[Any] | None = None, session: Any = None, **values: Any) -> None:
        self.variables, self.session = list(variables or tf.compat.v1.global_variables()), session
        super().__init__(**values)

    def _capture(self) -> dict[str, Any]:
        return {**super()._capture(), "variables": _values(self.variables, self.session)}

    def _apply(self, snapshot: dict[str, Any]) -> None:
        super()._apply(snapshot)
        _assign(self.variables, snapshot["variables"], self.session)


class TensorFlowKerasState(ObjectState):
    def __init__(self, model: Any, optimizer: Any = None, backend: Any = None, **values: Any) -> None:
        if not model.built:
            raise ValueError("The model must be built before its state is made. Give it an Input, or call it once.")
        self.model, self.optimizer = model, optimizer or model.optimizer
        super().__init__(**values)

    def _optimizer_variables(self) -> list[Any]:
        variables = self.optimizer.variables
        return list(variables if isinstance(variables, list) else variables())

    def _capture(self) -> dict[str, Any]:
        weights = {"model": self.model.get_weights(), "optimizer": _values(self._optimizer_variables())}
        return {**super()._capture(), **weights}

    def _apply(self, snapshot: dict[str, Any]) -> None:
        super()._apply(snapshot)
        self.model.set_weights(snapshot["model"])
        if len(self._optimizer_variables()) < len(snapshot["optimizer"]):  # it makes them at its first step
            build = getattr(self.optimizer, "_create_all_weights", None) or self.optimizer.build
            build(self.model.trainable_variables)
        _assign(self._optimizer_variables(), snapshot["optimizer"])
