"""Sums and averages of dense float32 in a `tf.function`, by the kernel of `native/collectives/tensorflow_kernel.c`.

The graph holds an ordinary PyFunc operation, with a label that chooses that kernel. So a SavedModel that has the
operation in one of its functions still loads without Trainshed.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
import traceback
import weakref
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p
from typing import Any, Sequence

import tensorflow as tf

from trainshed_job.collectives import native
from trainshed_job.collectives.float_sum import FloatSum, Plan
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.reduction import Op, Rule

_LABEL = b"horovod_allreduce"
_CALLBACK = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_int64, c_void_p, c_void_p, c_void_p)


class _Node:
    """One allreduce in a graph. It keeps the plan for the shapes that it was last run with."""

    def __init__(self, group: Group, rule: Rule, name: str | None, labels: Sequence[str] | None) -> None:
        self._group = group
        self._rule = rule
        self._name = name
        self._labels = labels
        self._last: tuple[bytes, Any] = b"", None

    def run(self, shapes: bytes, sources: int, targets: int) -> None:
        """Carry it out. `shapes` has each tensor's number of dimensions, followed by those."""
        planned_shapes, plan = self._last
        if shapes != planned_shapes:
            numbers = iter(memoryview(shapes).cast("q"))
            unpacked = [tuple(itertools.islice(numbers, dimensions)) for dimensions in numbers]
            plan = Plan(unpacked, self._rule, self._group.size, self._labels)
            self._last = shapes, plan
        self._group.run(FloatSum(plan, sources, targets), self._name)


_nodes: weakref.WeakValueDictionary[bytes, _Node] = weakref.WeakValueDictionary()  # by their operations' tokens
_thread = threading.local()


def can_take(tensors: Sequence[Any], rule: Rule) -> bool:
    """Whether the kernel can reduce these tensors, in the graph that is being built."""
    is_sum_of_floats = rule.op in (Op.Sum, Op.Average) and all(tensor.dtype == tf.float32 for tensor in tensors)
    return is_sum_of_floats and not tf.executing_eagerly() and tf.inside_function() and _register()


def take_over(operation: Any, group: Group, rule: Rule, name: str | None, labels: Sequence[str] | None) -> object:
    """Have the kernel run a PyFunc operation that is an allreduce of its inputs, for as long as the result is kept."""
    node = _Node(group, rule, name, labels)
    _nodes[operation.get_attr("token")] = node
    operation._set_attr("_kernel", tf.compat.v1.AttrValue(s=_LABEL))
    return node


@functools.lru_cache(maxsize=None)
def _tensorflow() -> Any:
    """TensorFlow's library, which is loaded already."""
    path = os.path.join(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")
    library = ctypes.PyDLL(path, os.RTLD_NOLOAD)
    library.TF_SetStatus.argtypes = c_void_p, c_int, c_char_p
    return library


@functools.lru_cache(maxsize=None)
def _register() -> bool:
    """Register the kernel, and return whether that worked. An old TensorFlow has no labels in its C interface."""
    if not native.library:
        return False
    try:
        handle = _tensorflow()._handle
    except (OSError, AttributeError):
        return False
    return native.declare("register_kernel", c_bool, c_void_p, c_char_p, _CALLBACK)(handle, _LABEL, _compute)


@_CALLBACK
def _compute(token: bytes, shapes: int, shapes_bytes: int, sources: int, targets: int, status: int) -> None:
    """What the kernel calls, on one of TensorFlow's threads. Errors get the codes that PyFunc gives them."""
    if not hasattr(_thread, "state"):
        # Python would make this thread a new state for each call, and map memory for it. This keeps the first.
        _thread.state = ctypes.pythonapi.PyGILState_Ensure()
    try:
        node = _nodes.get(token)
        if not node:
            raise ValueError("this allreduce was traced in another process, and cannot run from a SavedModel.")
        node.run(ctypes.string_at(shapes, shapes_bytes), sources, targets)
    except BaseException as error:
        code = tf.errors.INVALID_ARGUMENT if isinstance(error, (ValueError, TypeError)) else tf.errors.UNKNOWN
        message = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
        _tensorflow().TF_SetStatus(status, code, message.encode(errors="replace"))
    else:
        _tensorflow().TF_SetStatus(status, tf.errors.OK, b"")
