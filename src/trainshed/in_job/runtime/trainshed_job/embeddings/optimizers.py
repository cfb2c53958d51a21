"""Optimizers that touch only the rows of a step. Their arithmetic and defaults are those of PyTorch's sparse ones."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence, Union

import numpy as np

Rate = Union[float, Callable[[int], float]]


class Optimizer:
    """The base of the tables' optimizers. The table holds their state, split over the ranks as its rows are.

    `learning_rate` is a number, which may be changed between steps, or a function of the steps taken so far.
    """

    initial_state: tuple[float, ...] = ()  # one array of the table's shape is kept for each

    def __init__(self, learning_rate: Rate) -> None:
        if not (callable(learning_rate) or 0 <= learning_rate < math.inf):
            raise ValueError(f"learning_rate must be 0 or more, not {learning_rate}.")
        self.learning_rate = learning_rate

    def rate(self, steps: int) -> float:
        """The learning rate after so many steps."""
        return float(self.learning_rate(steps) if callable(self.learning_rate) else self.learning_rate)

    def descent(self, gradient: Any, state: Sequence[Any], steps: int) -> Any:
        """What to subtract from some rows. `state` holds their state, and is updated; `gradient` may be overwritten."""
        raise NotImplementedError


class SGD(Optimizer):
    """Plain gradient descent, with no momentum and so no state."""

    def __init__(self, learning_rate: Rate = 0.01) -> None:
        super().__init__(learning_rate)

    def descent(self, gradient: Any, state: Sequence[Any], steps: int) -> Any:
        gradient *= self.rate(steps)
        return gradient


class Adagrad(Optimizer):
    """Divides each value's gradient by the root of the sum of its squares so far."""

    def __init__(self, learning_rate: Rate = 0.01, initial_accumulator: float = 0.0, epsilon: float = 1e-10) -> None:
        super().__init__(learning_rate)
        self.initial_state = (initial_accumulator,)
        self.epsilon = epsilon

    def descent(self, gradient: Any, state: Sequence[Any], steps: int) -> Any:
        (squares,) = state
        squares += np.square(gradient)
        gradient /= np.sqrt(squares) + self.epsilon
        gradient *= self.rate(steps)
        return gradient


class Adam(Optimizer):
    """Lazy Adam: a row's moments decay only in the steps that use it."""

    initial_state = (0.0, 0.0)

    def __init__(
        self, learning_rate: Rate = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
    ) -> None:
        super().__init__(learning_rate)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be from 0 to below 1, not {beta1} and {beta2}.")
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon

    def descent(self, gradient: Any, state: Sequence[Any], steps: int) -> Any:
        mean, squares = state
        mean += (gradient - mean) * (1 - self.beta1)
        squares += (np.square(gradient) - squares) * (1 - self.beta2)
        correction = math.sqrt(1 - self.beta2 ** (steps + 1)) / (1 - self.beta1 ** (steps + 1))
        return mean / (np.sqrt(squares) + self.epsilon) * (self.rate(steps) * correction)
