"""Elastic training in PyTorch."""

from __future__ import annotations

import copy
import random
from typing import Any, Iterator, Sized

import torch

from horovod.common import basics
from horovod.common.elastic import ObjectState, State, run
from horovod.torch.functions import load_optimizer_state, on_cpu

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]


class TorchState(ObjectState):
    """An elastic state of a model, its optimizer, and other values.

    Whatever has a `state_dict` is restored in place: models, optimizers, schedulers and samplers.
    """

    def __init__(self, model: Any = None, optimizer: Any = None, **values: Any) -> None:
        super().__init__(model=model, optimizer=optimizer, **values)

    def _hvd_capture(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._hvd_names}
        states = {name: value.state_dict() if _has_state(value) else value for name, value in values.items()}
        return copy.deepcopy(on_cpu(states))

    def _hvd_apply(self, snapshot: dict[str, Any]) -> None:
        for name, saved in snapshot.items():
            value = getattr(self, name)
            if isinstance(value, torch.optim.Optimizer):
                load_optimizer_state(value, saved)
            elif _has_state(value):
                value.load_state_dict(saved)
            elif torch.is_tensor(saved) and torch.is_tensor(value):
                setattr(self, name, saved.to(value.device))
            else:
                setattr(self, name, saved)


def _has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class ElasticSampler(torch.utils.data.Sampler):
    """Shares out the samples that are left of an epoch. The first are repeated to give all ranks equally many."""

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Begin an epoch, and forget which samples were processed. Scripts call it as the epoch before ends."""
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Note that every rank has processed one more batch."""
        self.processed_num += batch_size * basics.size()

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.epoch: int = state_dict["epoch"]
        self.processed_num: int = state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        """Work out this rank's share of the samples that are left."""
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        left = order[self.processed_num :]
        padding = -len(left) % basics.size()
        places = range(basics.rank(), len(left) + padding, basics.size())
        self.indices = [left[place % len(left)] for place in places]

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)
