"""Elastic training in TensorFlow."""

from __future__ import annotations

from typing import Any, Sequence

import tensorflow as tf

from horovod.common.elastic import ObjectState, State, run

__all__ = ["ObjectState", "State", "TensorFlowKerasState", "TensorFlowState", "run"]


def _session(given: Any) -> Any:
    """The TensorFlow 1 session to use: the given one, the default one, or Keras's."""
    return given or tf.compat.v1.get_default_session() or tf.compat.v1.keras.backend.get_session()


def _values(variables: Sequence[Any], session: Any = None) -> list[Any]:
    """The variables' values as NumPy arrays, read eagerly or through a session."""
    if tf.executing_eagerly():
        return [variable.numpy() for variable in variables]
    return _session(session).run(variables)


def _assign(variables: Sequence[Any], values: Sequence[Any], session: Any = None) -> None:
    for variable, value in zip(variables, values):
        if tf.executing_eagerly():
            variable.assign(value)
        else:
            variable.load(value, _session(session))


def _optimizer_variables(optimizer: Any) -> list[Any]:
    """A Keras optimizer's variables, which are a list in some versions and a method in others."""
    variables = optimizer.variables
    return list(variables if isinstance(variables, list) else variables())


def optimizer_values(optimizer: Any) -> list[Any]:
    """The values of a Keras optimizer's variables, for `load_optimizer`."""
    return _values(_optimizer_variables(optimizer))


def load_optimizer(optimizer: Any, values: Sequence[Any], models: Sequence[Any]) -> None:
    """Give a Keras optimizer these values. One that has made no step yet is built for the model that it trains."""
    if len(_optimizer_variables(optimizer)) < len(values):
        owners = [model for model in models if getattr(model, "optimizer", None) is optimizer] or models
        if len({id(model) for model in owners}) != 1:
            raise ValueError("Which model the optimizer trains is unknown. Call its build() before hvd.elastic.run.")
        build = getattr(optimizer, "_create_all_weights", None) or optimizer.build
        build(owners[0].trainable_variables)
    _assign(_optimizer_variables(optimizer), values)


def _whole_tables(model: Any) -> list[Any]:
    """The model's sharded embedding tables whose rows `get_weights` includes."""
    tables = [layer.table for layer in model._flatten_layers() if hasattr(layer, "table")]
    return [table.whole for table in tables if getattr(table, "save_whole", False)]


class TensorFlowState(ObjectState):
    """An elastic state of TensorFlow variables, by default the global ones, and of other values."""

    def __init__(self, variables: Sequence[Any] | None = None, session: Any = None, **values: Any) -> None:
        self.variables = list(variables or tf.compat.v1.global_variables())
        self.session = session
        super().__init__(**values)

    def _hvd_capture(self) -> dict[str, Any]:
        return {**super()._hvd_capture(), "variables": _values(self.variables, self.session)}

    def _hvd_apply(self, snapshot: dict[str, Any]) -> None:
        super()._hvd_apply(snapshot)
        _assign(self.variables, snapshot["variables"], self.session)


class TensorFlowKerasState(ObjectState):
    """An elastic state of a Keras model, its optimizer, and other values."""

    def __init__(self, model: Any, optimizer: Any = None, backend: Any = None, **values: Any) -> None:
        if not model.built:
            raise ValueError("The model must be built before its state is made. Give it an Input, or call it once.")
        self.model = model
        self.optimizer = optimizer or model.optimizer
        super().__init__(**values)

    def _hvd_capture(self) -> dict[str, Any]:
        weights = {"model": self.model.get_weights(), "optimizer": optimizer_values(self.optimizer)}
        # The state of each table's own optimizer follows as a tuple, so that commits without one have the same keys.
        tables = _whole_tables(self.model)
        if not any(table.lacks_rows for table in tables):
            for table in tables:
                arrays = [table.read(name) for name in table.state_names]
                weights["optimizer"].append((arrays, table.steps))
        return {**super()._hvd_capture(), **weights}

    def _hvd_apply(self, snapshot: dict[str, Any]) -> None:
        super()._hvd_apply(snapshot)
        self.model.set_weights(snapshot["model"])
        values = [value for value in snapshot["optimizer"] if not isinstance(value, tuple)]
        load_optimizer(self.optimizer, values, [self.model])
        table_states = snapshot["optimizer"][len(values) :]
        for table, (arrays, steps) in zip(_whole_tables(self.model), table_states):
            table.write_state(arrays, steps)
