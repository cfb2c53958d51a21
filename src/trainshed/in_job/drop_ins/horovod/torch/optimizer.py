"""`DistributedOptimizer` for PyTorch."""

from __future__ import annotations

import warnings
from collections import Counter
from contextlib import contextmanager
from typing import Any, Callable, Iterable, Iterator

import torch

from horovod.common import basics
from horovod.common.process_sets import group_of
from horovod.torch import loss_scaling
from horovod.torch.buckets import GradientBuckets, Settings
from horovod.torch.compression import Compression
from horovod.torch.differentiable import grouped_allreduce
from trainshed_job.collectives.reduction import Op
from trainshed_job.collectives.world import gradient_rule


class _Distributed:
    """The mixin that goes before an optimizer's own class, and averages the gradients before each step."""

    param_groups: Any
    _parameter_names: dict[Any, str]
    _settings: Settings
    backward_passes_per_step: int
    _buckets: GradientBuckets | None = None
    _is_synchronized = False
    _is_seen_by_scaler = False  # whether a `GradScaler` has read the averages, and perhaps unscaled them
    _skips_synchronize = False

    def _watch_gradients(self) -> None:
        """Sort the parameters into buckets, in place of any earlier ones, and hook their gradients."""
        for parameter in _parameters(self):
            self._parameter_names.setdefault(parameter, f"parameter {len(self._parameter_names)}")
        if self._buckets:
            self._buckets.close()
        for handle in _table_handles(self):
            handle.is_averaged_by_optimizer = True
            handle.gradient_factor = basics.size() if self._settings.rule.op == Op.Sum else 1
        names = {p: self._parameter_names[p] for p in _parameters(self) if not hasattr(p, "sharded_table")}
        group = self._settings.group
        if group.is_member and group.size > 1 and names:
            self._buckets = GradientBuckets(names, self._settings, self.backward_passes_per_step)

    def add_param_group(self, param_group: Any) -> None:
        super().add_param_group(param_group)  # type: ignore[misc]
        self._watch_gradients()

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Load a saved state, which gives up the step that is under way."""
        if self._buckets:
            self._buckets.abandon()
        self._is_synchronized = self._is_seen_by_scaler = False
        super().load_state_dict(*args, **kwargs)  # type: ignore[misc]

    def set_backward_passes_per_step(self, passes: int) -> None:
        self.backward_passes_per_step = passes
        if self._buckets:
            self._buckets.passes = passes

    def synchronize(self) -> None:
        """Average the gradients now, for instance to clip them. Then take the step inside `skip_synchronize()`."""
        self._synchronize_dense()
        for handle in _table_handles(self):
            handle.average()

    def _synchronize_dense(self) -> None:
        """Average the gradients of all parameters but the sharded tables."""
        if self._buckets:
            self._buckets.synchronize()
        self._is_synchronized = True

    @contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Inside it, `step` takes the gradients as they are."""
        self._skips_synchronize = True
        try:
            yield
        finally:
            self._skips_synchronize = False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Average the gradients, and take the optimizer's own step. With a closure, average after each call of it."""

        def averaged_closure() -> Any:
            loss = closure and closure()
            self._synchronize_for_step()
            return loss

        if closure is None:
            self._synchronize_for_step(is_final=True)
        return super().step(closure and averaged_closure)  # type: ignore[misc]

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._is_midway:
            raise AssertionError("zero_grad() came after backward() but before step() or synchronize().")
        self._is_synchronized = self._is_seen_by_scaler = False  # a scaler may have skipped the step
        super().zero_grad(*args, **kwargs)  # type: ignore[misc]

    @property
    def _is_midway(self) -> bool:
        """Whether a backward pass has left gradients that are not averaged yet."""
        return bool(self._buckets and self._buckets.is_midway)

    def _synchronize_for_scaler(self) -> None:
        """Average the gradients before a `GradScaler` reads them, unless the script has done that or skips it."""
        if not self._skips_synchronize and (self._is_midway or not self._is_synchronized):
            self.synchronize()
        self._is_seen_by_scaler = True

    def _synchronize_for_step(self, *, is_final: bool = False) -> None:
        """Average the gradients, unless the script has asked to skip that, or it was done for a scaler.

        `is_final` says that no closure will compute them again before the step.
        """
        is_done = self._is_seen_by_scaler and not self._is_midway
        if not (self._skips_synchronize or is_done):
            if self._is_synchronized:
                warnings.warn(
                    "optimizer.step() called without optimizer.skip_synchronize() after optimizer.synchronize(),"
                    " so the gradients travel twice.",
                    stacklevel=3,
                )
            if is_final:  # the tables' gradients can share the dense ones' meeting
                for handle in _table_handles(self):
                    handle.begin_step(self)
            self._synchronize_dense()  # a table's own step averages its gradient, with less traffic
        self._is_synchronized = self._is_seen_by_scaler = False


class _Adasum(_Distributed):
    """The mixin for Adasum, which combines the steps that the ranks would take alone, not their gradients."""

    def _watch_gradients(self) -> None:
        """No gradient travels, so none needs a hook."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        parameters = [parameter for parameter in _parameters(self) if parameter.requires_grad]
        starts = [parameter.detach().clone() for parameter in parameters]
        loss = super().step(closure)
        with torch.no_grad():
            steps = [parameter - start for parameter, start in zip(parameters, starts)]
            steps = grouped_allreduce(steps, name="updates", compression=self._settings.compression, op=Op.Adasum)
            for parameter, start, combined in zip(parameters, starts, steps):
                parameter.copy_(start + combined)
        return loss


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _table_handles(optimizer: Any) -> list[Any]:
    """The parameters that stand for sharded embedding tables."""
    return [parameter for parameter in _parameters(optimizer) if hasattr(parameter, "sharded_table")]


def _checked_names(optimizer: Any, named_parameters: Iterable[Any] | None) -> dict[Any, str]:
    """Each parameter's name, for error messages. Raises unless every parameter has a name of its own."""
    if named_parameters is None:
        return {}
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) for pair in pairs):
        raise ValueError("named_parameters must be pairs of a name and a parameter, as model.named_parameters() gives.")
    counts = Counter(name for name, _ in pairs)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise ValueError(f"Names in named_parameters must be unique, and these are not: {', '.join(repeated)}")
    names = {parameter: name for name, parameter in pairs}
    unnamed = [parameter for parameter in _parameters(optimizer) if parameter not in names]
    if unnamed:
        raise ValueError(f"named_parameters leaves {len(unnamed)} of the optimizer's parameters without a name.")
    return names


def DistributedOptimizer(
    optimizer: Any,
    named_parameters: Iterable[Any] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Op.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    sparse_as_dense: bool = False,
    process_set: Any = None,
) -> Any:
    """A new optimizer that shares the given one's groups and state. `groups` has no effect: all is fused.

    A rank that is not in `process_set` trains on its own gradients.
    """
    group = group_of(process_set)
    if op == Op.Adasum and not group.is_world:
        raise NotImplementedError("The Adasum optimizer takes no process set but the global one.")
    rule = gradient_rule(op, gradient_predivide_factor)
    plain = type(optimizer)
    mixin = _Adasum if op == Op.Adasum else _Distributed
    distributed: Any = object.__new__(type(plain.__name__, (mixin, plain), {}))
    # A scheduler may have given the old one a `step` of its own, which would pass ours by.
    vars(distributed).update({name: value for name, value in vars(optimizer).items() if name != "step"})
    distributed._parameter_names = _checked_names(optimizer, named_parameters)
    distributed._settings = Settings(rule, compression, sparse_as_dense, group)
    distributed.process_set = process_set or basics.global_process_set
    distributed.backward_passes_per_step = backward_passes_per_step
    distributed._watch_gradients()
    if group.size > 1:
        loss_scaling.average_before_unscaling()
    return distributed
