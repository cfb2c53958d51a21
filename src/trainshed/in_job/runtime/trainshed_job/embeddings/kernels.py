"""The loops over ids and rows that take most of a table's step.

They run in a library that is compiled from `native/embeddings`. Where there is none for this machine, as on macOS,
NumPy gives the same results more slowly.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any, NamedTuple

import numpy as np

from trainshed_job.embeddings.layout import Layout

_ARRAY = ctypes.c_void_p
_INTEGER = ctypes.c_int64
_SIGNATURES = {  # the type of the result, and those of the arguments
    "find_keys": (ctypes.c_bool, [_ARRAY, _INTEGER, _INTEGER, _ARRAY, _INTEGER, _ARRAY]),
    "group": (_INTEGER, [_ARRAY, _INTEGER, _ARRAY]),
    "take_rows": (ctypes.c_bool, [_ARRAY, _INTEGER, _INTEGER, _ARRAY, _INTEGER, _ARRAY]),
    "add_rows": (ctypes.c_bool, [_ARRAY, _INTEGER, _INTEGER, _ARRAY, _INTEGER, _ARRAY, ctypes.c_float]),
    "sum_squares": (ctypes.c_double, [_ARRAY, _INTEGER]),
}
_THREADS_OUTRUN = 2  # with more threads, a framework's own gathering and summing are faster than these loops on one


class Groups(NamedTuple):
    """Keys, grouped by their value."""

    keys: Any  # each distinct key once, sorted
    places: Any  # for each of the given keys, its index in `keys`
    users: Any  # the given keys' positions, group after group
    starts: Any  # where each group starts in `users`


def _load() -> Any:
    """The compiled library, or None if it was not built for this processor or this C library."""
    try:
        library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), f"libtrainshed-{os.uname().machine}.so"))
    except OSError:
        return None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


library = _load()


def outrun_framework(threads: int) -> bool:
    """Whether to gather and sum a batch's rows here, rather than in a framework that has so many threads of the CPU."""
    return library is not None and threads <= _THREADS_OUTRUN


def find_keys(ids: Any, layout: Layout) -> Any:
    """The keys of these integer ids as a flat array, or None if any id is outside the table."""
    ids = np.ascontiguousarray(ids, np.int64).reshape(-1)
    if library is None:
        is_outside = ids.size and (ids.min() < 0 or ids.max() >= layout.rows)
        return None if is_outside else layout.keys(ids)
    keys = np.empty(len(ids), np.int64)
    lane_keys = layout.lane_keys.ctypes.data
    is_inside = library.find_keys(ids.ctypes.data, len(ids), layout.rows, lane_keys, layout.lanes, keys.ctypes.data)
    return keys if is_inside else None


def group(keys: Any) -> Groups:
    """Group a flat array of keys, none of which is negative. A group's users are in ascending order."""
    keys = np.ascontiguousarray(keys, np.int64)
    if library is None:
        return _group_in_numpy(keys)
    result = np.empty((len(Groups._fields), len(keys)), np.int64)
    count = library.group(keys.ctypes.data, len(keys), result.ctypes.data)
    return Groups(result[0, :count], result[1], result[2], result[3, :count])


def _group_in_numpy(keys: Any) -> Groups:
    users = keys.argsort(kind="stable")
    ordered = keys[users]
    is_first = np.ones(len(keys), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    starts = is_first.nonzero()[0]
    places = np.empty(len(keys), np.int64)
    places[users] = is_first.cumsum() - 1
    return Groups(ordered[starts], places, users, starts)


def take_rows(array: Any, places: Any, taken: Any) -> None:
    """Copy a large array's rows at these places into `taken`. Both arrays are contiguous, and of float32."""
    if library is None:
        array.take(places, 0, taken, "clip")  # the default mode would copy through a buffer
        return
    places = np.ascontiguousarray(places, np.int64)
    if not library.take_rows(array.ctypes.data, *array.shape, places.ctypes.data, len(places), taken.ctypes.data):
        raise IndexError(f"A row outside an array of {len(array)} rows was asked for.")


def add_rows(array: Any, places: Any, rows: Any, factor: float) -> None:
    """Add `factor * rows` to a contiguous float32 array at these places. Without the library they must be distinct."""
    rows = np.ascontiguousarray(rows, np.float32)
    if rows.shape != (len(places), array.shape[1]):
        raise ValueError(f"{len(places)} rows of {array.shape[1]} cannot be changed by an array of {rows.shape}.")
    if library is None:
        with np.errstate(invalid="ignore", over="ignore"):  # loss scaling overflows on purpose
            changed = rows * np.float32(factor)
            changed += array.take(places, 0)
        array[places] = changed
        return
    places = np.ascontiguousarray(places, np.int64)
    if not library.add_rows(array.ctypes.data, *array.shape, places.ctypes.data, len(places), rows.ctypes.data, factor):
        raise IndexError(f"A row outside an array of {len(array)} rows was to be changed.")


def sum_by_place(gradient: Any, places: Any, count: int) -> Any:
    """The gradient of `count` rows, from that of `rows[places]`. It needs the library."""
    width = gradient.shape[-1]
    total = np.zeros((count, width), np.float32)
    add_rows(total, places.reshape(-1), gradient.reshape(-1, width), 1)
    return total


def summed(parts: list[tuple[Any, Any]], factor: float = 1) -> tuple[Any, Any]:
    """Several pairs of sorted, distinct keys and their gradients, added up into one such pair, times `factor`."""
    if len(parts) == 1 and factor == 1:
        return parts[0]
    groups = group(np.concatenate([keys for keys, _ in parts]))
    total = np.zeros((len(groups.keys), parts[0][1].shape[1]), np.float32)
    start = 0
    for keys, gradient in parts:
        add_rows(total, groups.places[start : start + len(keys)], gradient, factor)
        start += len(keys)
    return groups.keys, total


def sum_squares(rows: Any) -> float:
    """The sum of the squares of all the rows' values, in double precision."""
    rows = np.ascontiguousarray(rows, np.float32)
    if library is None:
        return float(np.einsum("ij,ij->", rows, rows, dtype=np.float64))
    return library.sum_squares(rows.ctypes.data, rows.size)
