"""Bodies as arrays. NumPy and SciPy are imported only when they are needed, since an environment may lack them.

Handlers also import the functions whose names start with an underscore.
"""

from __future__ import annotations

import io
from typing import Any, Callable

from sagemaker_inference import content_types, errors
from sagemaker_training.encoders import json_to_numpy as _json_to_numpy
from sagemaker_training.encoders import npy_to_numpy as _npy_to_numpy


def decode(obj: Any, content_type: str) -> Any:
    """A body of this content type as an array, or for NPZ as a sparse matrix."""
    if content_type not in _decoder_map:
        raise errors.UnsupportedFormatError(content_type)
    return _decoder_map[content_type](obj)


def _csv_to_numpy(string_like: str, dtype: Any = None) -> Any:
    """CSV as an array, whose columns each get the type of their values. A single row or column gives a vector."""
    import numpy

    return numpy.genfromtxt(io.StringIO(string_like), delimiter=",", dtype=dtype)


def _npz_to_sparse(npz_bytes: bytes) -> Any:
    from scipy import sparse

    return sparse.load_npz(io.BytesIO(npz_bytes))


_decoder_map: dict[str, Callable[..., Any]] = {
    content_types.JSON: _json_to_numpy,
    content_types.CSV: _csv_to_numpy,
    content_types.NPY: _npy_to_numpy,
    content_types.NPZ: _npz_to_sparse,
}
