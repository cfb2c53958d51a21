"""A gradient tape whose gradients are averaged over the ranks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from horovod.common.process_sets import ranks_unless_global
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Averager, Settings, variables_of
from horovod.tensorflow.mpi_ops import no_autograph
from trainshed_job.collectives.reduction import Op
from trainshed_job.collectives.world import gradient_rule


class DistributedGradientTape:
    """Wraps a tape, before or after it has recorded, and averages the gradients that it gives."""

    def __init__(
        self,
        gradtape: Any,
        device_dense: str = "",
        device_sparse: str = "",
        compression: Any = Compression.none,
        sparse_as_dense: bool = False,
        op: int = Op.Average,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: Any = None,
        process_set: Any = None,
        scale_local_gradients: bool = True,
    ) -> None:
        ranks = ranks_unless_global(process_set)
        rule = gradient_rule(op, gradient_predivide_factor)
        self._wrapped = gradtape
        self._averager = Averager(Settings(rule, compression, sparse_as_dense, scale_local_gradients, ranks=ranks))

    def __enter__(self) -> DistributedGradientTape:
        self._wrapped.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._wrapped.__exit__(*details)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def register_local_source(self, source: Any) -> None:
        """Leave this variable's gradient out of the average."""
        self._averager.keep_local([source])

    @no_autograph
    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, use_generic_names: bool = False, **options: Any
    ) -> Any:
        flat = tf.nest.flatten(sources)
        gradients = self._wrapped.gradient(target, flat, output_gradients, **options)
        return tf.nest.pack_sequence_as(sources, self._averager.average(gradients, flat))

    @no_autograph
    def get_local_and_global_gradients(
        self, target: Any, sources: Any, output_gradients: Any = None, use_generic_names: bool = False
    ) -> tuple[list[Any], list[Any]]:
        """Two lists of pairs of a source and its gradient: those of the local sources, and the averaged ones."""
        flat = tf.nest.flatten(sources)
        pairs = list(zip(flat, self.gradient(target, flat, output_gradients)))
        local = [(source, gradient) for source, gradient in pairs if self._averager.is_local(source)]
        averaged = [(source, gradient) for source, gradient in pairs if not self._averager.is_local(source)]
        return local, averaged


def PartialDistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Op.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: Any = None,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> DistributedGradientTape:
    """A tape that leaves the gradients of `local_layers` out of the average."""
    tape = DistributedGradientTape(
        gradtape,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        op=op,
        gradient_predivide_factor=gradient_predivide_factor,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    for variable in variables_of(local_layers):
        tape.register_local_source(variable)
    return tape
