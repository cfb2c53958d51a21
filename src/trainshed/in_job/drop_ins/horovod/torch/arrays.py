"""Converts PyTorch's tensors to the NumPy arrays of the collectives, and back. On the CPU neither way copies."""

from __future__ import annotations

from typing import Any

import torch

from trainshed_job.collectives.operations import Rows


def to_array(tensor: Any) -> Any:
    """A tensor as a NumPy array, or as `Rows` if it is sparse in its first dimension alone. None stays None."""
    if tensor is None:
        return None
    if tensor.is_sparse:
        tensor = tensor.coalesce()  # adds up repeated rows before they travel
        if tensor.sparse_dim() == 1:
            return Rows(to_array(tensor.indices()[0]), to_array(tensor.values()), tuple(tensor.shape))
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    return tensor.detach().cpu().numpy()


def to_tensor(array: Any, like: Any) -> Any:
    """A NumPy array or `Rows` as a tensor, with the type and device of `like`."""
    if type(array) is Rows:
        indices = torch.from_numpy(array.indices)[None].to(like.device)
        return torch.sparse_coo_tensor(indices, to_tensor(array.values, like), array.shape, check_invariants=False)
    return torch.from_numpy(array).to(like.device, like.dtype)


def store(array: Any, tensor: Any) -> Any:
    """Copy the result of an in-place operation into its tensor, unless it is there already, and return the tensor.

    If either is sparse, a new tensor is returned, in the layout of the given one.
    """
    if type(array) is Rows or tensor.is_sparse:
        result = to_tensor(array, tensor)
        if tensor.is_sparse:
            return result if result.is_sparse else result.to_sparse(tensor.sparse_dim())
        return result.to_dense()
    result = torch.from_numpy(array)
    if result.data_ptr() != tensor.data_ptr():
        tensor.detach().copy_(result)
    return tensor
