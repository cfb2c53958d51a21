"""From a stream of rows to arrays, through files. Memory holds a chunk, and the distinct codes of one column."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any, Iterable, Iterator

import numpy as np
from publishers import Row

_PARSED_ROWS = 1 << 12
_WRITTEN_ROWS = 1 << 15
_COUNTED_ROWS = 1 << 20
RARE = np.iinfo(np.int64).max  # in the vocabulary: any code of this column that has no id of its own


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = self.numbers = self.columns = 0

    def add(self, rows: Iterable[Row]) -> None:
        remaining = iter(rows)
        while chunk := list(itertools.islice(remaining, _PARSED_ROWS)):
            labels, numbers, codes = zip(*chunk)
            self.rows, self.numbers, self.columns = self.rows + len(chunk), len(numbers[0]), len(codes[0])
            self._append("labels", np.array(labels, np.float32))
            self._append("numbers", np.array(numbers, np.float32))
            for column, values in enumerate(np.array(codes, np.int64).T):
                self._append(f"codes-{column}", values)

    def number(self, counted_rows: int, min_count: int | None) -> list[int]:
        """Give each column's codes a range of ids, in sorted order, and return the ranges' sizes.

        With a `min_count`, the codes that the counted rows have less often share the range's last id.
        """
        sizes: list[int] = []
        for column in range(self.columns):
            known, counts = self._count(column, counted_rows)
            if min_count:
                known = np.append(known[counts >= min_count], RARE)
            for codes in self._chunks(f"codes-{column}", np.int64, 1, range(self.rows), _COUNTED_ROWS):
                places = known.searchsorted(codes)
                places[known[places] != codes] = len(known) - 1
                self._append(f"ids-{column}", (places + sum(sizes)).astype(np.int32))
            self._append("vocabulary", known)
            sizes.append(len(known))
        return sizes

    def moments(self, rows: range) -> tuple[list[float], list[float]]:
        """The numbers' means and deviations."""
        sums = np.zeros((2, self.numbers))
        for chunk in self._chunks("numbers", np.float32, self.numbers, rows):
            values = chunk.astype(np.float64)
            sums += values.sum(0), np.square(values).sum(0)
        mean, square = sums / len(rows)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return mean.tolist(), np.where(deviation > 1e-6, deviation, 1).tolist()

    def write_split(self, stem: Path, rows: range) -> None:
        columns = (self._chunks(f"ids-{column}", np.int32, 1, rows) for column in range(self.columns))
        _write(f"{stem}_sparse_feats.npy", "<i4", (len(rows), self.columns), map(np.hstack, zip(*columns)))
        for name, source, width in (("dense_feats", "numbers", self.numbers), ("labels", "labels", 1)):
            _write(f"{stem}_{name}.npy", "<f4", (len(rows), width), self._chunks(source, np.float32, width, rows))

    def write_vocabulary(self, path: Path, ids: int) -> None:
        _write(str(path), "<i8", (ids,), self._chunks("vocabulary", np.int64, 1, range(ids)))

    def _count(self, column: int, rows: int) -> tuple[Any, Any]:
        known, counts = np.empty(0, np.int64), np.empty(0)
        for codes in self._chunks(f"codes-{column}", np.int64, 1, range(rows), _COUNTED_ROWS):
            new, new_counts = np.unique(codes, return_counts=True)
            known, places = np.unique(np.concatenate([known, new]), return_inverse=True)
            counts = np.bincount(places, np.concatenate([counts, new_counts]))
        return known, counts

    def _append(self, name: str, values: Any) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(values.tobytes())

    def _chunks(self, name: str, dtype: Any, width: int, rows: range, size: int = _WRITTEN_ROWS) -> Iterator[Any]:
        for start in rows[::size]:
            count, offset = min(size, rows.stop - start) * width, start * width * np.dtype(dtype).itemsize
            yield np.fromfile(self.folder / name, dtype, count, offset=offset).reshape(-1, width)


def _write(path: str, dtype: str, shape: tuple[int, ...], chunks: Iterable[Any]) -> None:
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        file.writelines(chunk.astype(dtype).tobytes() for chunk in chunks)
