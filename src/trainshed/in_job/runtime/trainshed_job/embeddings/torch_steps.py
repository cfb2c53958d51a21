"""A table's gradient and step in PyTorch: the parameter that stands for the table, and the hooks on all optimizers."""

from __future__ import annotations

import weakref
from typing import Any, Callable

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from trainshed_job.embeddings.kernels import summed
from trainshed_job.embeddings.table import Table
from trainshed_job.embeddings.torch_state import WholeArray, as_array

_STATE = "table_state"  # the key of the table optimizer's arrays, in the dense optimizer's state for the handle


class Handle(torch.nn.Parameter):
    """An empty parameter whose `grad` holds the gradients of the rows that were used, one row of it for each.

    So whatever scales, clips or zeroes a model's gradients does it to the table's too. Autograd and
    `DistributedDataParallel` do not go through this property, and see only an empty gradient.
    """

    sharded_table: Table
    is_averaged_by_optimizer = False  # otherwise each backward pass averages the gradient, as DDP does
    gradient_factor = 1  # the number of ranks, where the optimizer sums gradients rather than averages them
    _published: Any  # for each optimizer, the list of arrays that was last put into its state
    _keys: Any = np.empty(0, np.int64)  # of the rows that have a gradient
    _rows: Any = None  # their gradient
    _is_applied = False  # whether a step has used that gradient
    _sending: Any = None  # the collective that takes it to the rows' ranks, once that has begun

    @classmethod
    def of(cls, table: Table) -> Handle:
        """A new handle for this table."""
        handle = cls(torch.empty(0))
        handle.sharded_table = table
        handle._published = weakref.WeakKeyDictionary()
        own = weakref.proxy(handle)  # a cycle would keep a dropped table's memory
        handle.register_hook(lambda _: own._after_backward())
        return handle

    @property
    def grad(self) -> Any:
        return self._rows

    @grad.setter
    def grad(self, rows: Any) -> None:
        if rows is not None and rows.shape == self.shape:  # autograd's own gradient, which says nothing
            return
        if rows is not None and rows.shape != (len(self._keys), self.sharded_table.width):
            raise ValueError(
                f'The gradient of table "{self.sharded_table.name}" has {len(self._keys)} rows in this step,'
                f" and cannot be replaced by one of the shape {tuple(rows.shape)}."
            )
        self._rows = rows

    def add(self, keys: Any, rows: Any) -> None:
        """Add a lookup's gradient."""
        if self.gradient_factor != 1:
            rows = rows * np.float32(self.gradient_factor)
        # Rows that were zeroed must not count as used.
        earlier = [(old_keys, old_rows) for old_keys, old_rows in self._parts() if old_rows.any()]
        self._set_gradient(*summed([*earlier, (keys, rows)]))

    def average(self) -> None:
        """Give every rank the average of all ranks' gradients, so that all clip alike and skip the same steps."""
        table = self.sharded_table
        if table.world.size > 1:
            keys, rows = table.average_everywhere(self._parts())
            if len(keys):
                self._set_gradient(keys, rows)

    def begin_step(self, optimizer: Any) -> None:
        """Have the gradient travel with the next collective, for the step that this optimizer is about to take."""
        step = _steps.get(optimizer)  # loading its state puts an optimizer's hooks around Horovod's `step` too
        self._sending = step.showing(lambda: self._send(optimizer))() if step else self._send(optimizer)

    def step(self, optimizer: Any) -> None:
        """Update the table, after that optimizer has updated its own parameters."""
        table = self.sharded_table
        sending = self._sending or self._send(optimizer)
        self._sending = None
        if sending is None:
            return
        table.finish_step(sending)
        self._is_applied = True
        if table.save_whole:
            arrays = [WholeArray(table, name) for name in table.whole.state_names]
            self._published[optimizer] = arrays
            optimizer.state[self] = {"step": torch.tensor(float(table.steps)), _STATE: arrays}

    def _send(self, optimizer: Any) -> Any:
        """Queue the gradient's collective, and return it. Returns None if the optimizer is skipping this step."""
        table = self.sharded_table
        self._take_loaded_state(optimizer)
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step that overflowed.
        if getattr(optimizer, "found_inf", 0):
            return None
        scale = getattr(optimizer, "grad_scale", None)
        for keys, rows in self._parts():
            table.add_gradient(keys, rows if scale is None else rows / float(scale))
        return table.begin_step()

    def _after_backward(self) -> None:
        if not self.is_averaged_by_optimizer:
            self.average()

    def _take_loaded_state(self, optimizer: Any) -> None:
        """Pass on to the table what `optimizer.load_state_dict` has brought since the last step."""
        table = self.sharded_table
        state = optimizer.state.get(self, {})
        if state.get(_STATE) is self._published.get(optimizer):
            return
        if _STATE in state:
            table.whole.write_state(map(as_array, state[_STATE]), int(state["step"]))
        else:  # it was saved before the first step
            shape = table.rows, table.width
            table.whole.write_state([np.broadcast_to(value, shape) for value in table.optimizer.initial_state], 0)

    def _parts(self) -> list[tuple[Any, Any]]:
        """The keys and their gradients, if there are any."""
        if self._rows is None or (self._is_applied and not self._rows.any()):
            return []
        return [(self._keys, as_array(self._rows))]

    def _set_gradient(self, keys: Any, rows: Any) -> None:
        """Make this the gradient, in place of any before."""
        self._keys = keys
        self._is_applied = False
        self._sending = None
        self.grad = torch.from_numpy(rows).to(self.device)


def _handles(optimizer: Any) -> list[Handle]:
    """The handles among an optimizer's parameters."""
    return [
        parameter for group in optimizer.param_groups for parameter in group["params"] if isinstance(parameter, Handle)
    ]


class _Step:
    """One step of a dense optimizer. It must not see the tables' gradients, which do not fit their handles."""

    def __init__(self, handles: list[Handle]) -> None:
        self.handles = handles
        self._gradients: list[Any] = [None] * len(handles)

    def hide(self) -> None:
        """Take the gradients off the handles."""
        for index, handle in enumerate(self.handles):
            if handle.grad is not None:
                self._gradients[index] = handle.grad
                handle.grad = None

    def show(self) -> None:
        """Put the gradients back."""
        for index, handle in enumerate(self.handles):
            if self._gradients[index] is not None:
                handle.grad = self._gradients[index]
                self._gradients[index] = None

    def showing(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        """The step's closure, wrapped so that the script's code in it sees the gradients."""

        def shown_closure() -> Any:
            self.show()
            loss = closure()
            self.hide()
            return loss

        return shown_closure


# For each optimizer that is stepping. A subclass's step that calls its base's has the hooks called twice.
_steps: weakref.WeakKeyDictionary[Any, _Step] = weakref.WeakKeyDictionary()


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
    """Hide the tables' gradients from an optimizer, and wrap any closure among the step's arguments."""
    handles = _handles(optimizer)
    if not handles:
        return None
    step = _steps.setdefault(optimizer, _Step(handles))
    step.hide()
    args = tuple(step.showing(arg) if callable(arg) else arg for arg in args)
    return args, {key: step.showing(value) if callable(value) else value for key, value in kwargs.items()}


def _after_step(optimizer: Any, *_: Any) -> None:
    """Put the gradients back, and let each of the optimizer's tables take its own step."""
    step = _steps.pop(optimizer, None)
    if step:
        step.show()
        for handle in step.handles:
            handle.step(optimizer)


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
