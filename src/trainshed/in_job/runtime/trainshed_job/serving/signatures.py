"""Runs a SavedModel's signatures: converts between TensorFlow Serving's JSON and tensors, and batches calls."""

from __future__ import annotations

import base64
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np
import tensorflow as tf

from trainshed_job.serving import formats
from trainshed_job.serving.messages import RefusalError
from trainshed_job.serving.sessions import SessionFunction

Tensors = Mapping[str, Any]  # NumPy arrays, by the names of the inputs or outputs

_CHECKED_BATCHES = 16  # so many first batches are compared with their requests run alone


class Signature:
    """One function of a SavedModel, with the names, types and shapes of its inputs."""

    def __init__(self, function: Any, definition: Any) -> None:
        self._function = function
        self.inputs = {name: _spec(info) for name, info in sorted(definition.inputs.items())}
        specs = [*self.inputs.values(), *map(_spec, definition.outputs.values())]
        self.can_batch = bool(self.inputs) and all(_has_variable_rows(spec.shape) for spec in specs)
        # Counted apart for batches of equal requests, since those would hide an effect such as subtracting the mean.
        self.checks_left = {True: _CHECKED_BATCHES, False: _CHECKED_BATCHES}

    def from_rows(self, rows: Any) -> Tensors:
        """The inputs from a request's `instances`: a list with a value, or an object of values, for each row."""
        if not (isinstance(rows, (list, np.ndarray)) and len(rows)):
            raise RefusalError('"instances" must be a list of at least one row.')
        if not isinstance(rows[0], dict):
            return self.from_columns(rows)
        for number, row in enumerate(rows, 1):
            if not (isinstance(row, dict) and row.keys() == self.inputs.keys()):
                raise RefusalError(f"Instance {number} must be an object of {', '.join(self.inputs)}.")
        return self.from_columns({name: [row[name] for row in rows] for name in self.inputs})

    def from_columns(self, columns: Any) -> Tensors:
        """The inputs from a request's `inputs`: an object with a tensor for each, or the only input's tensor."""
        if len(self.inputs) == 1 and not isinstance(columns, dict):
            columns = dict.fromkeys(self.inputs, columns)
        if not (isinstance(columns, dict) and columns.keys() == self.inputs.keys()):
            raise RefusalError(f"The model's inputs must be given by their names: {', '.join(self.inputs)}.")
        return {name: _tensor(name, columns[name], spec) for name, spec in self.inputs.items()}

    def run(self, tensors: Tensors) -> Tensors:
        """The outputs for these inputs. Refuses the request if the model finds fault with them."""
        try:
            if isinstance(self._function, SessionFunction):
                return self._function.run(tensors)
            arguments = {name: tf.constant(tensors[name], spec.dtype) for name, spec in self.inputs.items()}
            outputs = self._function(**arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            # The last line says what is wrong, but for those in [[ ]], which name the graph's nodes.
            cause = next(line for line in reversed(error.message.splitlines()) if line.strip() and "[[" not in line)
            raise RefusalError(f"The model cannot take this input: {cause.strip()}") from None
        return {name: tensor.numpy() for name, tensor in outputs.items()}


class Call(NamedTuple):
    """A checked request for a signature. `by_rows` says that it came as `instances`, and is answered so."""

    signature: Signature
    tensors: Tensors
    by_rows: bool

    @property
    def rows(self) -> int | None:
        """The number of rows in the call, or None if it cannot be part of a batch."""
        if not self.signature.can_batch:
            return None
        lengths = {len(tensor) for tensor in self.tensors.values()}
        return lengths.pop() if len(lengths) == 1 else None


def run_batches(calls: Mapping[int, Call]) -> dict[int, Tensors]:
    """Run the calls that fit together as batches, and return their outputs by their keys.

    The calls of a batch that fails are left out, so that each runs alone and gets its own answer.
    """
    batches: dict[object, list[int]] = {}
    for key, call in calls.items():
        if call.rows:
            row_shapes = [tensor.shape[1:] for tensor in call.tensors.values()]
            batches.setdefault((call.signature, *row_shapes), []).append(key)
    results: dict[int, Tensors] = {}
    for keys in batches.values():
        if len(keys) > 1:
            results.update(zip(keys, _run_together([calls[key] for key in keys])))
    return results


def _run_together(calls: Sequence[Call]) -> list[Tensors]:
    """Each call's outputs, from one run on all their rows. Empty if that fails, or cannot be trusted."""
    signature = calls[0].signature
    ends = np.cumsum([call.rows for call in calls])
    try:
        inputs = {name: np.concatenate([call.tensors[name] for call in calls]) for name in signature.inputs}
        outputs = signature.run(inputs)
    except Exception:
        return []
    if any(len(output) != ends[-1] for output in outputs.values()):
        return []
    parts = (np.split(output, ends[:-1]) for output in outputs.values())
    results: list[Tensors] = [dict(zip(outputs, own)) for own in zip(*parts)]
    first = calls[0].tensors
    last = calls[-1].tensors
    are_alike = all(np.array_equal(first[name], last[name]) for name in first)
    if signature.checks_left[are_alike]:
        signature.checks_left[are_alike] -= 1
        if not all(_is_same_alone(calls[index], results[index]) for index in (0, -1)):
            signature.can_batch = False
    return results if signature.can_batch else []


def _is_same_alone(call: Call, batched: Tensors) -> bool:
    """Whether a request's outputs owe nothing to the other requests of its batch, but for rounding."""
    try:
        alone = call.signature.run(call.tensors)
    except Exception:
        return False
    for name, output in alone.items():
        if np.shape(output) != batched[name].shape:
            return False
        if output.dtype.kind == "f":
            is_same = np.allclose(output, batched[name], rtol=1e-3, atol=1e-5, equal_nan=True)
        else:
            is_same = np.array_equal(output, batched[name])
        if not is_same:
            return False
    return True


def as_rows(outputs: Tensors) -> list[Any]:
    """The outputs as `predictions`: for each row, the only output's value or an object of all of them."""
    columns = {name: _to_lists(name, output) for name, output in outputs.items()}
    lengths = {len(column) if isinstance(column, list) else None for column in columns.values()}
    if len(lengths) != 1 or None in lengths:
        raise RefusalError('The outputs have no row for each instance. Send "inputs" instead of "instances".')
    if len(columns) == 1:
        return next(iter(columns.values()))
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def as_columns(outputs: Tensors) -> Any:
    """The outputs as `outputs`: the only one's value, or an object of all of them."""
    columns = {name: _to_lists(name, output) for name, output in outputs.items()}
    return next(iter(columns.values())) if len(columns) == 1 else columns


def from_base64(pairs: list[tuple[str, Any]]) -> Any:
    """The bytes that `{"b64": ...}` stands for, and any other object as a dict. It is a hook for `json.loads`."""
    value = formats.unique_keys(pairs)
    if value.keys() != {"b64"}:
        return value
    try:
        return base64.b64decode(value["b64"], validate=True)
    except (ValueError, TypeError):
        raise RefusalError('A "b64" value is not Base64.') from None


def _spec(info: Any) -> Any:
    """A `TensorSpec` from the description of a tensor in a signature's definition."""
    return tf.TensorSpec(tf.TensorShape(info.tensor_shape), tf.as_dtype(info.dtype))


def _has_variable_rows(shape: Any) -> bool:
    """Whether a tensor of this shape has a first dimension, of any size."""
    return bool(shape.rank) and shape.as_list()[0] is None


def _tensor(name: str, value: Any, spec: Any) -> Any:
    """An input's value as an array. Refuses the request unless it fits the input's type and shape."""
    if spec.dtype == tf.string:
        array = np.array(value, object)
        if not all(isinstance(item, (str, bytes)) for item in array.flat):
            raise RefusalError(f'"{name}" must hold only text, in rows of one length.')
        array.flat[:] = [item.encode(errors="replace") if isinstance(item, str) else item for item in array.flat]
    else:
        given = formats.as_array(value)
        if given.dtype.kind not in "biuf":
            raise RefusalError(f'"{name}" must hold only numbers.')
        with np.errstate(invalid="ignore", over="ignore"):
            array = given.astype(spec.dtype.as_numpy_dtype)
        if not spec.dtype.is_floating and (array != given).any():
            raise RefusalError(f'"{name}" must hold only whole numbers that fit {spec.dtype.name}.')
    if not spec.shape.is_compatible_with(array.shape):
        wanted = [-1 if size is None else size for size in spec.shape.as_list()]
        raise RefusalError(f'"{name}" must have the shape {wanted}, not {list(array.shape)}.')
    return array


def _to_lists(name: str, output: Any) -> Any:
    """An output as nested lists for JSON. Strings become text, or Base64 if the output's name ends in `_bytes`."""

    def text(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(text, value))
        return {"b64": base64.b64encode(value).decode()} if name.endswith("_bytes") else value.decode(errors="replace")

    array = np.asarray(output, object if isinstance(output, bytes) else None)
    return text(array.tolist()) if array.dtype.hasobject else array.tolist()
