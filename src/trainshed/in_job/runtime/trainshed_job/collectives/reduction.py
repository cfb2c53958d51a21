"""The arithmetic of reductions, and the fusing of many arrays into few transfers."""

from __future__ import annotations

import ctypes
import itertools
from collections import deque
from enum import IntEnum
from typing import Any, Callable, Iterator, NamedTuple, Sequence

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


class Factors(NamedTuple):
    """The arithmetic around a reduction: each input is multiplied, and the result is divided and then multiplied."""

    before: float
    divisor: int
    after: float


class _Piece(NamedTuple):
    """A stretch of one array that fits into the stage."""

    source: Any  # None for zeros
    target: Any
    start: int  # in the stage


def factors_of(rule: Rule, size: int, dtype: Any) -> Factors:
    """The factors of a rule, for arrays of this type on `size` ranks."""
    if rule.op != Op.Average:
        return Factors(rule.prescale, 1, rule.postscale)
    is_power_of_two = size & (size - 1) == 0
    if is_power_of_two and dtype.char in "fd":  # dividing first is then exact, and saves a pass
        return Factors(rule.prescale / size, 1, rule.postscale)
    return Factors(rule.prescale, size, rule.postscale)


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
    _divide_and_scale(total, size if rule.op == Op.Average else 1, rule.postscale)


def _divide_and_scale(total: Any, divisor: int, factor: float) -> None:
    if divisor > 1:
        if total.dtype.kind in "iu":  # exactly, and towards zero
            total[...] = (total - np.fmod(total, np.int64(divisor))) // divisor
        else:
            np.divide(total, divisor, out=total, casting="unsafe")
    scale(total, factor, total)


def reduce_into(transport: Any, sources: Sequence[Any], targets: Sequence[Any], rule: Rule) -> None:
    """Allreduce contiguous arrays of one type, as one stream. A source may be its target, or None for zeros.

    The arrays are copied one after another into the transport's stage, which is reduced whenever it is full.
    """
    dtype = targets[0].dtype
    factors = factors_of(rule, transport.size, dtype)
    if transport.sums_floats and dtype == np.float32 and rule.op in (Op.Sum, Op.Average):
        _sum_floats(transport, sources, targets, factors)
        return
    under_way: deque[tuple[list[_Piece], Callable[[], Sequence[Any]]]] = deque()
    is_uncut = sum(target.nbytes for target in targets) < transport.uncut_bytes
    room_bytes = transport.uncut_bytes if is_uncut else transport.stage_bytes
    for pieces, count in _stagefuls(sources, targets, room_bytes // dtype.itemsize):
        stage = transport.stage(dtype)
        for source, target, start in pieces:
            if source is None:
                stage[start : start + target.size] = 0
            else:
                scale(source, factors.before, stage[start : start + target.size])
        under_way.append((pieces, transport.begin_reduce(stage[:count], rule.combine)))
        if len(under_way) == transport.stages_under_way:
            _store(*under_way.popleft(), rule, factors)
    for pieces, wait in under_way:
        _store(pieces, wait, rule, factors)


def _sum_floats(transport: Any, sources: Sequence[Any], targets: Sequence[Any], factors: Factors) -> None:
    """`reduce_into` for a transport that sums float32 itself, and needs only the arrays' addresses."""
    source_addresses = (ctypes.c_void_p * len(targets))()
    target_addresses = (ctypes.c_void_p * len(targets))()
    for index, (source, target) in enumerate(zip(sources, targets)):
        if source is None:
            target[...] = 0
        address = target.ctypes.data
        target_addresses[index] = address
        source_addresses[index] = address if source is None or source is target else source.ctypes.data
    ends = (ctypes.c_int64 * len(targets))(*itertools.accumulate(target.size for target in targets))
    transport.sum_floats(ctypes.addressof(source_addresses), ctypes.addressof(target_addresses), ends, factors)


def _stagefuls(sources: Sequence[Any], targets: Sequence[Any], room: int) -> Iterator[tuple[list[_Piece], int]]:
    """Cut the arrays into lists of pieces that fill a stage of `room` numbers. Yields each with its count of those."""
    pieces = []
    used = 0
    for source, target in zip(sources, targets):
        flat_source = None if source is None else source.reshape(-1)
        flat_target = target.reshape(-1)
        done = 0
        while done < flat_target.size:
            count = min(room - used, flat_target.size - done)
            stretch = slice(done, done + count)
            pieces.append(_Piece(None if flat_source is None else flat_source[stretch], flat_target[stretch], used))
            used += count
            done += count
            if used == room:
                yield pieces, used
                pieces = []
                used = 0
    if used:
        yield pieces, used


def _store(pieces: Sequence[_Piece], wait: Callable[[], Sequence[Any]], rule: Rule, factors: Factors) -> None:
    """Wait for the reduction of a stage, and write each piece of the result into its target."""
    parts = wait()
    for _, target, start in pieces:
        end = start + target.size
        if len(parts) == 2:
            rule.combine(parts[0][start:end], parts[1][start:end], out=target)
        else:
            target[...] = parts[0][start:end]
        if factors.divisor != 1 or factors.after != 1:
            _divide_and_scale(target, factors.divisor, factors.after)


def adasum(vectors: Sequence[Any]) -> Any:
    """Adaptive summation (Maleki et al., 2021): orthogonal vectors add up, and parallel ones are averaged."""
    if len(vectors) == 1:
        return vectors[0].astype(np.float64)
    half = 1 << ((len(vectors) - 1).bit_length() - 1)  # the largest power of two below their number
    first = adasum(vectors[:half])
    second = adasum(vectors[half:])
    overlap = np.vdot(first, second)
    return sum((1 - overlap / (2 * (np.vdot(vector, vector) or 1))) * vector for vector in (first, second))
