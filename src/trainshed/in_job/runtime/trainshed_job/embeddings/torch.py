"""Sharded embeddings for PyTorch 2."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch

from trainshed_job.embeddings import kernels
from trainshed_job.embeddings.optimizers import Optimizer
from trainshed_job.embeddings.table import Lookup, Table
from trainshed_job.embeddings.torch_state import WholeArray, as_array
from trainshed_job.embeddings.torch_steps import Handle
from trainshed_job.embeddings.whole import ROWS


class ShardedEmbedding(torch.nn.Module):
    """Like `nn.Embedding`. Takes the arguments of `Table`.

    Its one parameter is empty, and stands for the table: whichever optimizer holds it makes the table take its step.
    Its `state_dict()` is that of an `nn.Embedding`, unless `save_whole` is false.
    """

    def __init__(
        self, rows: int, width: int, optimizer: Optimizer | None = None, *, save_whole: bool = True, **options: Any
    ) -> None:
        super().__init__()
        self.table = Table(rows, width, optimizer, save_whole=save_whole, **options)
        self.handle = Handle.of(self.table)

    def forward(self, ids: Any) -> Any:
        handle = self.handle
        is_like_table = handle.device.type == "cpu" and handle.dtype == torch.float32
        embed = _EmbedInKernels if is_like_table and kernels.outrun_framework(torch.get_num_threads()) else _Embed
        return embed.apply(handle, self.table.lookup(ids.cpu().numpy()))

    def extra_repr(self) -> str:
        return f"{self.table.rows}, {self.table.width}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """PyTorch's hook for `state_dict()`: the table goes in as the `weight` of an `nn.Embedding`."""
        if self.table.save_whole:
            destination[f"{prefix}weight"] = WholeArray(self.table, ROWS)
        else:
            super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """PyTorch's hook for `load_state_dict`. It takes a whole `weight`, or else an empty `handle`."""
        weight = f"{prefix}weight"
        handle = f"{prefix}handle"
        rows = state_dict.get(weight, state_dict.get(handle))
        if rows is None:
            missing_keys.append(weight if self.table.save_whole else handle)
        elif rows.numel():
            self.table.whole.write(as_array(rows))
        elif self.table.save_whole:
            self.table.whole.note_rows_absent()
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in (weight, handle)]


class _Embed(torch.autograd.Function):
    """Copies each distinct row to the positions of its ids. Backwards, adds up each row's gradients for the handle."""

    @staticmethod
    def forward(context: Any, handle: Handle, found: Lookup) -> Any:
        context.saved = handle, found.keys, found.users, found.starts
        rows = torch.from_numpy(found.rows).to(handle)
        places = torch.from_numpy(found.places).to(handle.device)
        return torch.embedding(rows, places)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        handle, keys, users, starts = context.saved
        if len(keys):
            users = torch.from_numpy(users).to(gradient.device)
            starts = torch.from_numpy(starts).to(gradient.device)
            flat = gradient.reshape(-1, handle.sharded_table.width).float()
            totals = torch.nn.functional.embedding_bag(users, flat, starts, mode="sum")
            handle.add(keys, totals.cpu().numpy())
        return gradient.new_empty(0), None


class _EmbedInKernels(torch.autograd.Function):
    """`_Embed` for float32 on the CPU, with the same results, in loops that are faster than PyTorch's on one thread."""

    @staticmethod
    def forward(context: Any, handle: Handle, found: Lookup) -> Any:
        context.saved = handle, found.keys, found.places
        embeddings = handle.new_empty((*found.places.shape, handle.sharded_table.width))
        found.rows.take(found.places, 0, embeddings.numpy(), "clip")  # the default mode would copy through a buffer
        return embeddings

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        handle, keys, places = context.saved
        if len(keys):
            handle.add(keys, kernels.sum_by_place(gradient.numpy(), places, len(keys)))
        return gradient.new_empty(0), None


def _layers(model: Any) -> dict[str, ShardedEmbedding]:
    """The model's sharded layers by name. A model that is itself such a layer is called "table"."""
    return {name or "table": layer for name, layer in model.named_modules() if isinstance(layer, ShardedEmbedding)}


def save_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Save each of the model's tables into a subfolder, named as its layer is. All ranks must call it."""
    for name, layer in _layers(model).items():
        layer.table.save(os.path.join(folder, name))


def load_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Load what `save_tables` wrote, however many ranks wrote it. All ranks must call it."""
    for name, layer in _layers(model).items():
        layer.table.load(os.path.join(folder, name))


def plain_model(model: Any, root: int = 0) -> Any:
    """On `root`, a copy with `nn.Embedding` for each sharded layer; on the other ranks, None. All must call it."""
    tables = {layer: layer.table.gather(root) for layer in _layers(model).values()}
    if any(whole is None for whole in tables.values()):
        return None
    plain = {
        id(layer): torch.nn.Embedding.from_pretrained(torch.from_numpy(whole), freeze=False).to(layer.handle)
        for layer, whole in tables.items()
    }
    return copy.deepcopy(model, plain)  # as its memo, `plain` stands for layers that are copied already
