"""Averages gradients over the ranks, for the tape and for every kind of optimizer."""

from __future__ import annotations

from typing import Any, Callable, Iterable, NamedTuple, Sequence

import tensorflow as tf

from horovod.common.process_sets import Ranks, group_of_ranks
from horovod.tensorflow import unused
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.exchange import allreduce_all
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.tensorflow_updates import unwrapped


class Settings(NamedTuple):
    """The arguments of `DistributedOptimizer` and `DistributedGradientTape` that have an effect."""

    rule: Rule = Rule()
    compression: Any = Compression.none
    sparse_as_dense: bool = False
    scale_local_gradients: bool = True
    passes: int = 1  # backward passes for each step
    average_passes: bool = False
    ranks: Ranks | None = None  # of the process set, unless that is the global one


def variables_of(layers: Any) -> list[Any]:
    """The trainable weights of one layer, of a list of layers, or of none."""
    if layers is None:
        return []
    is_several = isinstance(layers, Iterable) and not hasattr(layers, "trainable_weights")
    layers = list(layers) if is_several else [layers]
    for layer in layers:
        if not hasattr(layer, "trainable_weights"):
            raise ValueError(f"local_layers must be Keras layers, and {layer!r} is none.")
    return [variable for layer in layers for variable in layer.trainable_weights]


def identity(variable: Any) -> int:
    """A key for a variable, which is the same for a Keras 3 variable and for the TensorFlow variable inside it."""
    return id(unwrapped(variable))


class Averager:
    """Averages the gradients of one tape or optimizer, and adds up the backward passes of a step.

    All of a step's gradients travel as one operation, which is why Horovod's `groups` are not needed.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.passes < 1:
            raise ValueError(f"backward_passes_per_step must be 1 or more, not {settings.passes}.")
        self.settings = settings
        self.counter: Any = None  # backward passes since the last step
        self.done: set[int] = set()  # variables whose gradients are averaged, and not yet applied
        self.saved_local_places: list[int] | None = []  # what `local_places` gave when the model was saved
        self._local: set[int] = set()  # variables that each rank trains alone
        self._order: list[int] = []  # the variables of the last step
        self._sums: dict[int, Any] = {}  # each variable's gradients, added up over this step's passes
        self._uses: dict[int, Any] = {}  # how many of this step's passes gave each variable a gradient

    def keep_local(self, variables: Iterable[Any]) -> None:
        """Leave these variables' gradients out of the average."""
        self._local.update(map(identity, variables))

    def is_local(self, variable: Any) -> bool:
        return identity(variable) in self._local

    def local_places(self) -> list[int] | None:
        """Where the local variables stand among those of a step. None if only a first step can tell."""
        if not self._local:
            return self.saved_local_places
        return [place for place, key in enumerate(self._order) if key in self._local] or None

    def average(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """The gradients, averaged over the ranks. Those of local variables stay here, and are at most scaled.

        A rank that is not in the process set keeps all its own.
        """
        group = group_of_ranks(self.settings.ranks)
        results = [_dense(gradient) if self.settings.sparse_as_dense else gradient for gradient in gradients]
        if group.size == 1:
            return results
        shared = []
        for index, (gradient, variable) in enumerate(zip(results, variables)):
            if self.is_local(variable):
                if gradient is not None and self.settings.scale_local_gradients:
                    results[index] = tf.math.scalar_mul(1 / group.size, gradient)
            elif gradient is not None or _can_have_gradient(variable):
                shared.append(index)
        if shared and group.is_member:
            sent = [results[index] for index in shared]
            like = [variables[index] for index in shared]
            averages = allreduce_all(group, sent, self.settings.rule, self.settings.compression, None, like)
            for index, average in zip(shared, averages):
                is_own = results[index] is not None
                results[index] = unused.used(average, variables[index]) if is_own else average
        return results

    def accumulate_and_average(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """`average` for one backward pass of several: zeros until a step's last pass, then the average of the sums."""
        self._note_order(variables)
        if self.settings.passes == 1:
            return self.average(gradients, variables)
        sums = self._sums_for(variables)
        uses = [self._uses[identity(variable)] for variable in variables]
        added = [total.assign_add(_dense(g)) for total, g in zip(sums, gradients) if g is not None]
        added += [count.assign_add(1) for count, g in zip(uses, gradients) if g is not None]

        def exchange() -> list[Any]:
            divisor = self.settings.passes if self.settings.average_passes else 1
            totals = [total / divisor for total in sums]
            own_uses = tf.stack(uses)
            with tf.control_dependencies([*totals, own_uses]):
                cleared = [total.assign(tf.zeros_like(total)) for total in (*sums, *uses)]
            with tf.control_dependencies(cleared):
                averages = [tf.identity(average) for average in self.average(totals, variables)]
                return self._flag_unused(averages, gradients, variables, own_uses)

        with tf.control_dependencies(added):
            count = self.counter.assign((self.counter + 1) % self.settings.passes)
            return tf.compat.v1.cond(
                tf.equal(count, 0), exchange, lambda: [tf.zeros_like(total) for total in sums], strict=True
            )

    def on_last_pass(self, after: Sequence[Any], apply: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Call `apply` only if the gradients in `after` ended a step. Returns an operation, in a graph."""
        with tf.control_dependencies(after):
            is_last = tf.equal(self.counter, 0)
            return tf.cond(is_last, lambda: unused.finished(apply), lambda: unused.finished(otherwise))

    def _note_order(self, variables: Sequence[Any]) -> None:
        """Remember the step's variables. After loading, find the local ones among them."""
        self._order = list(map(identity, variables))
        if self._local:
            return
        places = self.saved_local_places
        if places is None or any(place >= len(variables) for place in places):
            raise ValueError(
                "This optimizer was saved with local variables, and which they are is unknown."
                " Name them again with optimizer.register_local_var()."
            )
        self.keep_local(variables[place] for place in places)

    def _flag_unused(
        self, averages: Sequence[Any], gradients: Sequence[Any], variables: Sequence[Any], own_uses: Any
    ) -> list[Any]:
        """The averages, once each variable is flagged that had no gradient in any pass on any rank."""
        all_uses = own_uses
        group = group_of_ranks(self.settings.ranks)
        if group.is_member and group.size > 1:
            (all_uses,) = allreduce_all(group, [own_uses], Rule(Op.Sum), Compression.none, None)
        results = []
        for index, (average, gradient, variable) in enumerate(zip(averages, gradients, variables)):
            if gradient is None:
                uses = own_uses if self.is_local(variable) else all_uses
                results.append(unused.flagged(average, variable, tf.equal(uses[index], 0)))
            else:
                results.append(unused.used(average, variable))
        return results

    def _sums_for(self, variables: Sequence[Any]) -> list[Any]:
        """The variables that add up these variables' gradients. They are made when first needed."""
        with tf.init_scope():
            if self.counter is None:
                self.counter = unused.scratch_variable(tf.constant(0, tf.int64))
            for variable in variables:
                if identity(variable) not in self._sums:
                    self._sums[identity(variable)] = unused.scratch_variable(tf.zeros(variable.shape, variable.dtype))
                    self._uses[identity(variable)] = unused.scratch_variable(tf.constant(0.0))
        return [self._sums[identity(variable)] for variable in variables]


def _dense(gradient: Any) -> Any:
    return None if gradient is None else tf.convert_to_tensor(gradient)


def _can_have_gradient(source: Any) -> bool:
    """Whether another rank may have a gradient for this variable, so that this rank must stand in with zeros."""
    return tf.as_dtype(source.dtype).is_floating and tf.TensorShape(source.shape).is_fully_defined()
