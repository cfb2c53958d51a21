"""Rows of data in memory, whichever format they came in."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy
import scipy.sparse
import xgboost

from trainshed_job.builtin_xgboost.errors import UserError


class Rows(NamedTuple):
    """A table of features, with one label, weight and query for each row where the data has them."""

    features: Any  # an array in which NaN is a missing value, or a CSR matrix in which any value left out is
    labels: Any = None
    weights: Any = None
    queries: Any = None  # for ranking: neighbouring rows of one query are a group

    @property
    def length(self) -> int:
        return self.features.shape[0]

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def is_sparse(self) -> bool:
        return scipy.sparse.issparse(self.features)

    def only(self, indexes: Any) -> Rows:
        """The rows with these indexes."""
        return Rows(*(None if part is None else part[indexes] for part in self))

    def with_width(self, width: int) -> Rows:
        """The same rows with so many features. Those that are added are missing."""
        if width == self.width:
            return self
        if self.is_sparse:
            features = self.features.copy()
            features.resize(self.length, width)
        else:
            features = numpy.pad(self.features, [(0, 0), (0, width - self.width)], constant_values=numpy.nan)
        return self._replace(features=features)

    def dmatrix(self, feature_names: Sequence[str] | None = None) -> xgboost.DMatrix:
        """The rows as XGBoost takes them."""
        matrix = xgboost.DMatrix(self.features, label=self.labels, weight=self.weights, feature_names=feature_names)
        if self.queries is not None:
            starts = numpy.flatnonzero(numpy.diff(self.queries)) + 1
            matrix.set_group(numpy.diff([0, *starts, self.length]))
        return matrix


def sparse(values: Any, indexes: Any, row_lengths: Sequence[int], least_width: int = 1) -> Any:
    """A CSR matrix of the rows' values and their indexes, end to end."""
    indexes = numpy.asarray(indexes, numpy.int64)
    width = max(least_width, indexes.max(initial=0) + 1)
    parts = numpy.asarray(values, numpy.float32), indexes, numpy.cumsum([0, *row_lengths])
    matrix = scipy.sparse.csr_matrix(parts, shape=(len(row_lengths), width))
    matrix.sort_indices()
    return matrix


def common_width(parts: Sequence[tuple[str, Rows]]) -> int:
    """The number of features of several named parts. Only sparse ones may have fewer than the others."""
    widest_name, widest = max(parts, key=lambda part: part[1].width)
    for name, rows in parts:
        if rows.width < widest.width and not rows.is_sparse:
            raise UserError(f"There are {rows.width} features in {name}, and {widest.width} in {widest_name}.")
    return widest.width


def joined(parts: Sequence[tuple[str, Rows]]) -> Rows:
    """The rows of several named parts, one after another."""
    if len(parts) == 1:
        return parts[0][1]
    width = common_width(parts)
    tables = [rows.with_width(width) for _, rows in parts]
    if any(rows.is_sparse for rows in tables):
        features = scipy.sparse.vstack([_as_sparse(rows) for rows in tables], format="csr")
    else:
        features = numpy.concatenate([rows.features for rows in tables])
    columns = []
    for field in ("labels", "weights", "queries"):
        values = [getattr(rows, field) for rows in tables]
        lacking = [name for (name, _), value in zip(parts, values) if value is None]
        if lacking and len(lacking) < len(parts):
            raise UserError(f"There are no {field} in {lacking[0]}, and there are in other parts of the data.")
        columns.append(None if lacking else numpy.concatenate(values))
    return Rows(features, *columns)


def _as_sparse(rows: Rows) -> Any:
    """The features as a CSR matrix that keeps the zeros, which XGBoost would otherwise take to be missing."""
    if rows.is_sparse:
        return rows.features
    is_present = ~numpy.isnan(rows.features)
    return sparse(rows.features[is_present], is_present.nonzero()[1], is_present.sum(axis=1), rows.width)
