"""`DistributedOptimizer` for the three generations of Keras's optimizers."""

from __future__ import annotations

import functools
from typing import Any, Iterable, Sequence

import tensorflow as tf

from horovod.tensorflow import optimizer as general
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Averager, Settings, identity, variables_of
from horovod.tensorflow.keras import marks
from horovod.tensorflow.mpi_ops import no_autograph
from trainshed_job.collectives.reduction import Op


class _Distributed:
    """The base of the mixins that go before an optimizer's own class.

    Gradients can pass several of an optimizer's methods. They are averaged once, in the first that they pass.
    """

    _settings: Settings

    @property
    def _agg_helper(self) -> Averager:
        """This optimizer's `Averager`, under the name that Horovod gives its own helper."""
        # Straight in the instance's dictionary, where Keras neither tracks nor saves it.
        return self.__dict__.get("_averager") or self.__dict__.setdefault("_averager", Averager(self._settings))

    def register_local_var(self, var: Any) -> None:
        """Leave this variable's gradient out of the average."""
        self._agg_helper.keep_local([var])

    def get_config(self) -> dict[str, Any]:
        """The plain optimizer's settings, with a mark on the name that makes loading distribute it again."""
        config = super().get_config()  # type: ignore[misc]
        if "name" in config:
            averager = self._agg_helper
            config["name"] = marks.write(marks.Mark(config["name"], averager.settings, averager.local_places()))
        return config

    def _averaged(self, gradients: Sequence[Any], variables: Sequence[Any], *, for_later: bool = False) -> list[Any]:
        """The gradients averaged, unless that has been done already.

        `for_later` says that they will pass here again, on their way to being applied.
        """
        done = self._agg_helper.done
        wanted = set(map(identity, variables))
        if not for_later and wanted <= done:
            done -= wanted
            return list(gradients)
        if for_later:
            done |= wanted
        return self._agg_helper.accumulate_and_average(gradients, variables)


class _Keras3(_Distributed):
    """The mixin for Keras 3, where every update goes through `apply`."""

    built: bool
    _trainable_variables: Any
    _iterations: Any

    @no_autograph
    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        variables = list(self._trainable_variables if trainable_variables is None else trainable_variables)
        averages = self._averaged(grads, variables)
        apply = functools.partial(super().apply, averages, variables)  # type: ignore[misc]
        if self._settings.passes == 1:
            apply()
            return
        if not self.built:  # variables cannot be made inside a branch
            self.build(variables)  # type: ignore[attr-defined]
        self._agg_helper.on_last_pass(averages, apply, lambda: self._iterations.assign_add(1))


class _Keras2(_Distributed):
    """What the mixins for Keras 2 share. There every update goes through `apply_gradients`."""

    iterations: Any

    def _averaged_pairs(self, pairs: Iterable[Any], *, for_later: bool = False) -> list[Any]:
        """`_averaged` for pairs of a gradient and its variable."""
        gradients, variables = zip(*pairs)
        return list(zip(self._averaged(gradients, variables, for_later=for_later), variables))

    @no_autograph
    def apply_gradients(self, grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]
        if kwargs.get("skip_gradients_aggregation") or not kwargs.get("experimental_aggregate_gradients", True):
            # The caller has had them averaged already.
            self._agg_helper.done.difference_update(map(identity, variables))
        elif pairs:
            pairs = self._averaged_pairs(pairs)
        kwargs["experimental_aggregate_gradients"] = False
        apply = functools.partial(super().apply_gradients, pairs, *args, **kwargs)  # type: ignore[misc]
        if self._settings.passes == 1:
            return apply()
        with tf.init_scope():  # variables cannot be made inside a branch
            build: Any = getattr(self, "_create_all_weights", getattr(self, "build", None))
            build(variables)
        gradients = [gradient for gradient, _ in pairs]
        return self._agg_helper.on_last_pass(gradients, apply, lambda: self.iterations.assign_add(1))

    @no_autograph
    def aggregate_gradients(self, grads_and_vars: Iterable[Any]) -> list[Any]:
        """Average the gradients ahead of `apply_gradients`.

        A loss-scaling optimizer calls this before it looks for overflow, so that all ranks skip the same steps.
        """
        return self._averaged_pairs(grads_and_vars)

    _aggregate_gradients = aggregate_gradients


class _Keras2Current(_Keras2):
    """The mixin for the optimizers that are the default from Keras 2.11 on."""

    @no_autograph
    def compute_gradients(self, loss: Any, var_list: Any, tape: Any = None) -> list[Any]:
        pairs = super().compute_gradients(loss, var_list, tape)  # type: ignore[misc]
        return self._averaged_pairs(pairs, for_later=True)

    def _compute_gradients(self, loss: Any, var_list: Any, grad_loss: Any = None, tape: Any = None) -> list[Any]:
        return self.compute_gradients(loss, var_list, tape)


class _Keras2Legacy(_Keras2):
    """The mixin for the older optimizers of Keras 2, which are now in `keras.optimizers.legacy`."""

    @no_autograph
    def _compute_gradients(self, *args: Any, **kwargs: Any) -> list[Any]:
        pairs = super()._compute_gradients(*args, **kwargs)  # type: ignore[misc]
        return self._averaged_pairs(pairs, for_later=True)

    def get_gradients(self, loss: Any, params: Any) -> list[Any]:
        gradients = super().get_gradients(loss, params)  # type: ignore[misc]
        return self._averaged(gradients, tf.nest.flatten(params), for_later=True)


def is_distributed(optimizer: Any) -> bool:
    """Whether the optimizer, or the one inside a loss-scaling optimizer, averages its gradients."""
    return isinstance(getattr(optimizer, "inner_optimizer", optimizer), _Distributed)


def distribute(optimizer: Any, settings: Settings) -> Any:
    """Make a Keras optimizer average its gradients, and return it.

    Its class is changed in place, so that it keeps its state. It is saved as the plain class.
    """
    if not hasattr(optimizer, "apply_gradients"):
        raise ValueError(f"DistributedOptimizer needs an optimizer, not {optimizer!r}.")
    inner = getattr(optimizer, "inner_optimizer", optimizer)  # loss scaling stays outside
    plain = type(inner).__bases__[-1] if isinstance(inner, _Distributed) else type(inner)
    if hasattr(plain, "stateless_apply"):
        mixin: type = _Keras3
        _average_before_loss_scaling()
    elif hasattr(plain, "update_step") and hasattr(plain, "compute_gradients"):
        mixin = _Keras2Current
    else:
        mixin = _Keras2Legacy
    members = {"_settings": settings, "__module__": plain.__module__}
    inner.__dict__["_averager"] = Averager(settings)
    distributed_class = type(plain)(plain.__name__, (mixin, plain), members)
    object.__setattr__(inner, "__class__", distributed_class)
    return optimizer


@functools.lru_cache(maxsize=None)
def _average_before_loss_scaling() -> None:
    """Patch Keras 3's `LossScaleOptimizer`, once, so that it looks for overflow in the averaged gradients.

    Keras puts that optimizer around ours by itself. Judging their own gradients, the ranks would skip different
    steps.
    """
    import keras  # a job on Keras 2 may have no package of this name

    scaler = keras.optimizers.LossScaleOptimizer
    original = scaler.apply

    @no_autograph
    def apply(self: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Any:
        inner = self.inner_optimizer
        if not isinstance(inner, _Distributed):
            return original(self, grads, trainable_variables)
        variables = list(self._trainable_variables if trainable_variables is None else trainable_variables)
        try:
            return original(self, inner._averaged(grads, variables, for_later=True), variables)
        finally:
            inner._agg_helper.done.clear()

    scaler.apply = apply


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Op.Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """`horovod.tensorflow.DistributedOptimizer`, with the arguments in the order of Horovod's Keras API."""
    return general.DistributedOptimizer(
        optimizer,
        name,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        backward_passes_per_step=backward_passes_per_step,
        op=op,
        gradient_predivide_factor=gradient_predivide_factor,
        average_aggregated_gradients=average_aggregated_gradients,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )


def PartialDistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Op.Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    groups: Any = None,
    process_set: Any = None,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """An optimizer that leaves the gradients of `local_layers` out of the average."""
    optimizer = DistributedOptimizer(
        optimizer,
        name,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        gradient_predivide_factor=gradient_predivide_factor,
        op=op,
        backward_passes_per_step=backward_passes_per_step,
        average_aggregated_gradients=average_aggregated_gradients,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    for variable in variables_of(local_layers):
        getattr(optimizer, "inner_optimizer", optimizer).register_local_var(variable)
    return optimizer
