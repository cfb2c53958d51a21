"""Hooks on the update of single variables, in every optimizer of Keras and of TensorFlow 1.

The optimizers have no such hooks of their own. Their base classes are patched when the first hook is attached.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Iterable, Sequence

import tensorflow as tf

no_autograph = tf.autograph.experimental.do_not_convert

_HOOKS = "_trainshed_hooks"  # the attribute of a variable that lists the makers of its hooks
# The methods that update one variable with a dense gradient. They take the gradient and then the variable.
_KERAS_2_UPDATES = ("_update_step", "_update_step_xla")
_OTHER_UPDATES = ("update_step", "_resource_apply_dense", "_apply_dense")


class Hook:
    """One variable's part in one call of an optimizer. The optimizer is given `gradient` as the hook leaves it."""

    def __init__(self, optimizer: Any, gradient: Any) -> None:
        self.optimizer = optimizer
        self.gradient = gradient

    def update(self, gradient: Any, original: Callable[[], Any]) -> Any:
        """Stand in for the variable's update. The gradient has been unscaled, accumulated and clipped by now."""
        return original()

    def finish(self) -> None:
        """Act after the optimizer's call."""


def unwrapped(variable: Any) -> Any:
    """The TensorFlow variable inside a Keras 3 variable; any other variable itself."""
    return getattr(variable, "_value", variable)


def attach(variable: Any, make_hook: Callable[[Any, Any], Hook]) -> None:
    """Have `make_hook(optimizer, gradient)` called whenever an optimizer gets a dense gradient for the variable."""
    for base in (*keras_optimizer_bases(), tf.compat.v1.train.Optimizer):
        _patch(base)
    vars(unwrapped(variable)).setdefault(_HOOKS, []).append(make_hook)


def keras_optimizer_bases() -> list[Any]:
    """The base classes of the optimizers, in each Keras that this process has."""
    try:
        modules = [tf.keras.optimizers]
    except (ImportError, AttributeError):  # TensorFlow is installed without Keras
        modules = []
    modules += [sys.modules[name].optimizers for name in ("keras", "tf_keras") if name in sys.modules]
    modules += [module.legacy for module in modules if hasattr(module, "legacy")]
    bases = [module.Optimizer for module in modules if hasattr(module.Optimizer, "apply_gradients")]
    return list(dict.fromkeys(bases))


@functools.lru_cache(maxsize=None)
def _patch(base: Any) -> None:
    """Make one base class of optimizers call the hooks: in `apply` for Keras 3, otherwise in `apply_gradients`."""
    is_keras_3 = hasattr(base, "stateless_apply")
    original = base.apply if is_keras_3 else base.apply_gradients

    @no_autograph
    def apply(self: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Any:
        variables = self._trainable_variables if trainable_variables is None else trainable_variables
        return _with_hooks(self, grads, variables, lambda gradients: original(self, gradients, trainable_variables))

    @no_autograph
    def apply_gradients(self: Any, grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]

        def call(gradients: Sequence[Any]) -> Any:
            return original(self, list(zip(gradients, variables)), *args, **kwargs)

        return _with_hooks(self, [gradient for gradient, _ in pairs], variables, call)

    if is_keras_3:
        base.apply = apply
    else:
        base.apply_gradients = apply_gradients


def _with_hooks(optimizer: Any, gradients: Any, variables: Any, call: Callable[[Sequence[Any]], Any]) -> Any:
    """Make the optimizer's call, with the hooks of these variables in place."""
    gradients = list(gradients)
    hooks: dict[int, list[Hook]] = {}
    for index, (gradient, variable) in enumerate(zip(gradients, map(unwrapped, variables))):
        if gradient is None or isinstance(gradient, tf.IndexedSlices):
            continue
        for make_hook in getattr(variable, _HOOKS, ()):
            hook = make_hook(optimizer, gradients[index])
            gradients[index] = hook.gradient
            hooks.setdefault(id(variable), []).append(hook)
    if not hooks:
        return call(gradients)

    names = _KERAS_2_UPDATES if hasattr(optimizer, "_update_step_xla") else _OTHER_UPDATES
    updates = {name: _hooked(getattr(optimizer, name), hooks) for name in names if hasattr(optimizer, name)}
    # For this call, attributes of the instance hide the methods of its class.
    vars(optimizer).update(updates)
    try:
        result = call(gradients)
    finally:
        for name in updates:
            del vars(optimizer)[name]
    for own_hooks in hooks.values():
        for hook in own_hooks:
            hook.finish()
    return result


def _hooked(method: Callable[..., Any], hooks: dict[int, list[Hook]]) -> Callable[..., Any]:
    """An optimizer's method for updating one variable, wrapped in the `update` of that variable's hooks."""

    @no_autograph
    def update(gradient: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        key = id(unwrapped(variable))
        action = functools.partial(method, gradient, variable, *args, **kwargs)
        own_hooks = hooks.pop(key, [])  # one of the methods may call another
        for hook in own_hooks:
            action = functools.partial(hook.update, gradient, action)
        try:
            return action()
        finally:
            hooks[key] = own_hooks

    return update
