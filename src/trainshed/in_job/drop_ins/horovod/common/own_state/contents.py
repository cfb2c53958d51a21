"""Reads an object's content, and puts it into the same object of a later attempt."""

from __future__ import annotations

import io
import sys
from collections import deque
from typing import Any, Callable, NamedTuple


class Access(NamedTuple):
    """How to read one object's content, and how to write such content back into it in place."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    holds_objects: bool = False  # whether `read` gives a dict or list of objects with contents of their own


def of_container(value: Any) -> Access | None:
    """Access to the items of a dict, set, list or deque. None for anything else."""
    if isinstance(value, (dict, set)):
        return Access(lambda: _copy(value), lambda content: _refill(value, value.update, content), holds_objects=True)
    if isinstance(value, (list, deque)):
        return Access(lambda: _copy(value), lambda content: _refill(value, value.extend, content), holds_objects=True)
    return None


def of_attributes(value: Any, is_wanted: Callable[[str], bool]) -> Access:
    """Access to those attributes of an object whose names `is_wanted` accepts."""

    def read() -> dict[str, Any]:
        return {name: item for name, item in vars(value).items() if is_wanted(name)}

    return Access(read, vars(value).update, holds_objects=True)


def of_data(value: Any, models: Callable[[], list[Any]]) -> Access | None:
    """Access to a buffer, an array or a framework's object. `models` are those that an optimizer may belong to."""
    if isinstance(value, io.BytesIO):
        return Access(value.__getstate__, value.__setstate__)  # type: ignore[attr-defined]
    if isinstance(value, bytearray):
        return Access(value.copy, lambda content: _refill(value, value.extend, content))
    if _is_a(value, "numpy", "ndarray") and value.flags.writeable:
        return Access(value.copy, lambda content: sys.modules["numpy"].copyto(value, content))
    if _is_a(value, "torch", "Tensor"):
        return Access(lambda: value.detach().cpu().clone(), lambda content: _write_tensor(value, content))
    if _has_methods(value, "state_dict", "load_state_dict"):
        return Access(value.state_dict, lambda content: _write_state_dict(value, content))
    if "tensorflow" in sys.modules and sys.modules["tensorflow"].executing_eagerly():
        return _of_tensorflow(value, models)
    return None


def _of_tensorflow(value: Any, models: Callable[[], list[Any]]) -> Access | None:
    """Access to a TensorFlow variable, or to a Keras optimizer or model. None for anything else."""
    from horovod.tensorflow.elastic import load_optimizer, optimizer_values  # the job may have no TensorFlow

    def read_model() -> tuple[Any, Any]:
        optimizer = getattr(value, "optimizer", None)
        return value.get_weights(), None if optimizer is None else optimizer_values(optimizer)

    def write_model(content: tuple[Any, Any]) -> None:
        weights, optimizer_state = content
        value.set_weights(weights)
        if optimizer_state:
            load_optimizer(value.optimizer, optimizer_state, [value])

    if _has_methods(value, "assign", "numpy"):
        return Access(value.numpy, value.assign)
    if _has_methods(value, "apply_gradients", "get_config"):
        return Access(lambda: optimizer_values(value), lambda content: load_optimizer(value, content, models()))
    if _has_methods(value, "get_weights", "set_weights"):
        return Access(read_model, write_model)
    return None


def _write_tensor(tensor: Any, content: Any) -> None:
    """Fill a PyTorch tensor in place, even if the content has another shape."""
    if tensor.shape == content.shape:
        tensor.data.copy_(content)
    else:
        tensor.data = content.to(tensor.device)


def _write_state_dict(value: Any, content: Any) -> None:
    if _is_a(value, "torch.optim", "Optimizer"):
        from horovod.torch.functions import load_optimizer_state  # the job may have no PyTorch

        load_optimizer_state(value, content)
    else:
        value.load_state_dict(content)


def _copy(container: Any) -> Any:
    """A shallow copy, as a plain dict or list."""
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(container: Any, add_all: Callable[[Any], None], content: Any) -> None:
    container.clear()
    add_all(content)


def _is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class in a module that may not be loaded, and that this does not load."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _has_methods(value: Any, *names: str) -> bool:
    """Whether the value's class has these methods. The instance is not asked: its `__getattr__` may make any up."""
    return all(hasattr(type(value), name) for name in names)
