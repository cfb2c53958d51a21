"""Sharded embeddings for PyTorch 2."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from trainshed_job.embeddings.optimizers import Optimizer
from trainshed_job.embeddings.table import Lookup, Table


class ShardedEmbedding(torch.nn.Module):
    """Like `nn.Embedding`. Takes the arguments of `Table`.

    Its one parameter is empty, and stands for the table: whichever optimizer holds it makes the table take its step.
    """

    def __init__(self, rows: int, width: int, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__()
        self.table = Table(rows, width, optimizer, **options)
        self.table.add_rows = _add_rows
        self.handle = torch.nn.Parameter(torch.empty(0))
        self.handle.sharded_table = self.table

    def forward(self, ids: Any) -> Any:
        found = self.table.lookup(ids.cpu().numpy())
        if self.handle.grad is None:  # zero_grad() has come, perhaps with no step before it
            self.table.drop_gradients()
        return _Spread.apply(self.handle, self.table, found)

    def extra_repr(self) -> str:
        return f"{self.table.rows}, {self.table.width}"


class _Spread(torch.autograd.Function):
    """From each distinct row to its places, and the gradient's way back."""

    @staticmethod
    def forward(context: Any, handle: Any, table: Table, found: Lookup) -> Any:
        context.saved = table, found.keys, found.users, found.starts
        return torch.embedding(
            torch.from_numpy(found.rows).to(handle), torch.from_numpy(found.places).to(handle.device)
        )

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        table, keys, *groups = context.saved
        if len(keys):
            users, starts = (torch.from_numpy(array).to(gradient.device) for array in groups)
            flat = gradient.reshape(-1, table.width).float()
            table.add_gradient(keys, torch.nn.functional.embedding_bag(users, flat, starts, mode="sum").cpu().numpy())
        return gradient.new_empty(0), None, None


def _add_rows(array: Any, places: Any, rows: Any, factor: float) -> None:
    torch.from_numpy(array).index_add_(0, torch.from_numpy(places), torch.from_numpy(rows), alpha=factor)


def _step_tables(optimizer: Any, *_: Any) -> None:
    if id(optimizer) not in _stepping:  # a subclass's step that calls its base's has the hooks called twice
        return
    _stepping.remove(id(optimizer))
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if table := getattr(parameter, "sharded_table", None):
                table.step()


_stepping: set[int] = set()
register_optimizer_step_pre_hook(lambda optimizer, *_: _stepping.add(id(optimizer)))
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
