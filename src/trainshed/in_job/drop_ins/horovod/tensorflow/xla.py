"""Switches XLA off for the functions that hold a collective.

XLA cannot compile a call back into Python, and Keras 3 switches XLA on by itself where there is a GPU.
"""

from __future__ import annotations

import inspect
import sys

import tensorflow as tf

_XLA_ATTRIBUTES = ("_XlaMustCompile", "_noinline")
_reported: set[str] = set()  # the functions that the user has been told about


def leave_out_enclosing_functions() -> None:
    """Turn `jit_compile` off for the functions that are being traced around a collective. Others keep it.

    There is no hook for this. The functions are found on the stack, and their attributes are read only after tracing.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("tensorflow.python.eager.polymorphic_function"):
            function = frame.f_locals.get("self")
            options = frame.f_locals.get("tracing_options")
            if isinstance(function, tf.__internal__.function.Function) and function._jit_compile:
                function._jit_compile = False
                _report_once(function._name)
            attributes = getattr(options, "attributes", None) or {}
            if attributes.get("_XlaMustCompile"):
                for name in _XLA_ATTRIBUTES:
                    attributes.pop(name, None)
        frame = frame.f_back


def _report_once(function: str) -> None:
    """Tell the user that this function runs without XLA, unless that has been said."""
    if function not in _reported:
        _reported.add(function)
        print(
            f"trainshed: {function} holds a collective, so it runs without XLA. To keep XLA for the model, give"
            " jit_compile=True to an inner function that holds none.",
            file=sys.stderr,
        )
