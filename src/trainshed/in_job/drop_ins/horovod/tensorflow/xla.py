"""XLA cannot compile a call back into Python, and Keras 3 switches XLA on by itself where there is a GPU."""

from __future__ import annotations

import inspect
import sys

import tensorflow as tf

_MUST_COMPILE = ("_XlaMustCompile", "_noinline")
_said: set[str] = set()


def leave_out_enclosing_functions() -> None:
    """Turn `jit_compile` off for the functions that are being traced around a collective. Others keep it.

    There is no hook for this. The functions are found on the stack, and their attributes are read only after tracing.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("tensorflow.python.eager.polymorphic_function"):
            function, options = frame.f_locals.get("self"), frame.f_locals.get("tracing_options")
            if isinstance(function, tf.__internal__.function.Function) and function._jit_compile:
                function._jit_compile = False
                _say(function._name)
            attributes = getattr(options, "attributes", None) or {}
            for name in _MUST_COMPILE if attributes.get(_MUST_COMPILE[0]) else ():
                attributes.pop(name, None)
        frame = frame.f_back


def _say(function: str) -> None:
    if function not in _said:
        _said.add(function)
        print(
            f"trainshed: {function} holds a collective, so it runs without XLA. To keep XLA for the model, give"
            " jit_compile=True to an inner function that holds none.",
            file=sys.stderr,
        )
