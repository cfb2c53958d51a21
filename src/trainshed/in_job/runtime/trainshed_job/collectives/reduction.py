"""The arithmetic of reductions, and the fusing of many arrays into few transfers."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, Sequence

import numpy as np


class Op(IntEnum):
    """The reductions, with Horovod's names and numbers."""

    Average = 0
    Sum = 1
    Adasum = 2
    Min = 3
    Max = 4
    Product = 5


_COMBINE = {Op.Average: np.add, Op.Sum: np.add, Op.Min: np.minimum, Op.Max: np.maximum, Op.Product: np.multiply}


class Rule(NamedTuple):
    """A reduction, with the factors that are applied to each input before it and to the result after it."""

    op: Op = Op.Average
    prescale: float = 1.0
    postscale: float = 1.0

    def __str__(self) -> str:
        if self.prescale == 1 and self.postscale == 1:
            return self.op.name
        return f"{self.op.name} scaled by {self.prescale:g} and {self.postscale:g}"

    @property
    def combine(self) -> Any:
        """The NumPy function that combines two ranks' arrays. Adasum has none."""
        return _COMBINE[self.op]


def scale(source: Any, factor: float, target: Any) -> None:
    """Write `source * factor` into `target`, which may be the source.

    Integers are scaled as doubles and truncated; half floats, as floats.
    """
    if factor == 1:
        if target is not source:
            target[...] = source
    elif target.dtype.char in "fdFD":  # single and double precision, real or complex
        np.multiply(source, factor, out=target)
    else:
        target[...] = source.astype(np.float64 if target.dtype.kind in "iub" else np.float32) * factor


def finish(total: Any, rule: Rule, size: int) -> None:
    """Turn the combined array of `size` ranks into the result, in place: divide an average, and postscale."""
    if rule.op == Op.Average and size > 1:
        if total.dtype.kind in "iu":  # exactly, and towards zero
            total[...] = (total - np.fmod(total, np.int64(size))) // size
        else:
            np.divide(total, size, out=total, casting="unsafe")
    scale(total, rule.postscale, total)


def reduce_into(transport: Any, sources: Sequence[Any], targets: Sequence[Any], rule: Rule) -> None:
    """Allreduce contiguous arrays of one type, as one stream. A source may be its target, or None for zeros.

    The arrays are copied one after another into the transport's staging buffer, which is reduced whenever it is
    full.
    """
    dtype = targets[0].dtype
    size = transport.size
    is_power_of_two = size & (size - 1) == 0
    if rule.op == Op.Average and dtype.char in "fd" and is_power_of_two:
        rule = Rule(Op.Sum, rule.prescale / size, rule.postscale)  # dividing first is then exact, and saves a pass
    stage = transport.stage(dtype)
    used = 0
    pieces = []  # the parts of the targets that the stage holds, each with its place there
    for source, target in zip(sources, targets):
        flat_source = None if source is None else source.reshape(-1)
        flat_target = target.reshape(-1)
        done = 0
        while done < flat_target.size:
            count = min(stage.size - used, flat_target.size - done)
            if flat_source is None:
                stage[used : used + count] = 0
            else:
                scale(flat_source[done : done + count], rule.prescale, stage[used : used + count])
            pieces.append((flat_target[done : done + count], used))
            used += count
            done += count
            if used == stage.size:
                _flush(transport, stage, pieces, rule)
                stage = transport.stage(dtype)
                used = 0
                pieces = []
    if used:
        _flush(transport, stage[:used], pieces, rule)


def _flush(transport: Any, staged: Any, pieces: Sequence[tuple[Any, int]], rule: Rule) -> None:
    """Reduce what has been staged, and write each piece of the result into its target."""
    combine = rule.combine
    parts = transport.reduce(staged, combine)
    needs_finish = rule.op == Op.Average or rule.postscale != 1
    for target, start in pieces:
        end = start + target.size
        if len(parts) == 2:
            combine(parts[0][start:end], parts[1][start:end], out=target)
        else:
            target[...] = parts[0][start:end]
        if needs_finish:
            finish(target, rule, transport.size)


def adasum(vectors: Sequence[Any]) -> Any:
    """Adaptive summation (Maleki et al., 2021): orthogonal vectors add up, and parallel ones are averaged."""
    if len(vectors) == 1:
        return vectors[0].astype(np.float64)
    half = 1 << ((len(vectors) - 1).bit_length() - 1)  # the largest power of two below their number
    first = adasum(vectors[:half])
    second = adasum(vectors[half:])
    overlap = np.vdot(first, second)
    return sum((1 - overlap / (2 * (np.vdot(vector, vector) or 1))) * vector for vector in (first, second))
