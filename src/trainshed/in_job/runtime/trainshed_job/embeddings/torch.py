"""Sharded embeddings for PyTorch 2."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from trainshed_job.embeddings.optimizers import Optimizer
from trainshed_job.embeddings.table import Table


class ShardedEmbedding(torch.nn.Module):
    """Like `nn.Embedding`. Takes the arguments of `Table`.

    Its one parameter is empty, and stands for the table: whichever optimizer holds it makes the table take its step.
    """

    def __init__(self, rows: int, width: int, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__()
        self.table = Table(rows, width, optimizer, **options)
        self.handle = torch.nn.Parameter(torch.empty(0))
        self.handle.sharded_table = self.table

    def forward(self, ids: Any) -> Any:
        rows, places, keys = self.table.lookup(ids.cpu().numpy())
        if self.handle.grad is None:  # zero_grad() has come, perhaps with no step before it
            self.table.drop_gradients()
        return _Spread.apply(self.handle, torch.from_numpy(rows), torch.from_numpy(places), self.table, keys)

    def extra_repr(self) -> str:
        return f"{self.table.rows}, {self.table.width}"


class _Spread(torch.autograd.Function):
    """From each distinct row to its places, and the gradient's way back."""

    @staticmethod
    def forward(context: Any, handle: Any, rows: Any, places: Any, table: Table, keys: Any) -> Any:
        places = places.to(handle.device)
        context.saved = places.reshape(-1), table, keys
        return torch.embedding(rows.to(handle.device, handle.dtype), places)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        places, table, keys = context.saved
        total = gradient.new_zeros((len(keys), table.width), dtype=torch.float32)
        total.index_add_(0, places, gradient.reshape(-1, table.width).float())
        table.add_gradient(keys, total.cpu().numpy())
        return gradient.new_empty(0), None, None, None, None


def _step_tables(optimizer: Any, *_: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if table := getattr(parameter, "sharded_table", None):
                table.step()


register_optimizer_step_post_hook(_step_tables)


def _layers(model: Any) -> dict[str, ShardedEmbedding]:
    return {name or "table": layer for name, layer in model.named_modules() if isinstance(layer, ShardedEmbedding)}


def save_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Each table goes into a subfolder, named as its layer is. `state_dict()` has all the rest."""
    for name, layer in _layers(model).items():
        layer.table.save(os.path.join(folder, name))


def load_tables(model: Any, folder: str | os.PathLike[str]) -> None:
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
    return copy.deepcopy(model, plain)
