"""Four click-through-rate models. Each maps a row's numbers and ids to one logit."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

BINS = 32  # for each number, of equal width
BINNED_RANGE = 3.0  # in standard deviations, on either side of the mean
FEATURES_PER_NUMBER = 1 + BINS


def with_bins(numbers: Tensor) -> Tensor:
    """Standardised numbers, and how much of each bin lies between 0 and the number.

    A weighted sum of these can follow any curve, where the number alone gives a straight line.
    """
    bin_width = 2 * BINNED_RANGE / BINS
    starts = torch.arange(-BINS // 2, BINS // 2, device=numbers.device)
    filled = (numbers[:, :, None] / bin_width - starts).clamp(0, 1)
    filled_at_zero = (-starts).clamp(0, 1)
    return torch.cat([numbers, (filled - filled_at_zero).flatten(1)], 1)


def _stack(inputs: int, hidden: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Dropout(dropout), nn.Linear(inputs, hidden), nn.ReLU()),
        *(nn.Dropout(dropout), nn.Linear(hidden, hidden), nn.ReLU()),
    )


class WideAndDeep(nn.Module):
    """Cheng et al., 2016. An embedding's first value is its id's weight in the wide part."""

    def __init__(self, numbers: int, columns: int, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.wide = nn.Linear(numbers, 1)
        nn.init.zeros_(self.wide.weight)
        self.deep = nn.Sequential(_stack(numbers + columns * (width - 1), hidden, dropout), nn.Linear(hidden, 1))

    def forward(self, numbers: Tensor, embeddings: Tensor) -> Tensor:
        inputs = torch.cat([numbers, embeddings[:, :, 1:].flatten(1)], 1)
        return self.wide(numbers) + embeddings[:, :, :1].sum(1) + self.deep(inputs)


class DeepFM(WideAndDeep):
    """Guo et al., 2017: adds the dot products of all pairs of embeddings."""

    def forward(self, numbers: Tensor, embeddings: Tensor) -> Tensor:
        factors = embeddings[:, :, 1:]
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True) / 2
        columns = embeddings.shape[1]
        return super().forward(numbers, embeddings) + pairs / columns  # at full weight, the pairs overfit at once


class DeepAndCross(nn.Module):
    """Wang et al., 2017. Each cross layer raises the degree of the interactions by one."""

    def __init__(self, numbers: int, columns: int, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        inputs = numbers + columns * width
        self.weights = nn.Parameter(torch.randn(3, inputs, 1) * 0.01)
        self.biases = nn.Parameter(torch.zeros(3, inputs))
        self.deep = _stack(inputs, hidden, dropout)
        self.output = nn.Linear(inputs + hidden, 1)

    def forward(self, numbers: Tensor, embeddings: Tensor) -> Tensor:
        crossed = inputs = torch.cat([numbers, embeddings.flatten(1)], 1)
        for weight, bias in zip(self.weights, self.biases):
            crossed = inputs * (crossed @ weight) + bias + crossed
        return self.output(torch.cat([crossed, self.deep(inputs)], 1))


class DeepCrossing(nn.Module):
    """Shan et al., 2016: five residual units."""

    def __init__(self, numbers: int, columns: int, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        inputs = numbers + columns * width
        self.units = nn.ModuleList(
            nn.Sequential(nn.Dropout(dropout), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, inputs))
            for _ in range(5)
        )
        for unit in self.units:  # each starts as its shortcut
            nn.init.zeros_(unit[-1].weight)
            nn.init.zeros_(unit[-1].bias)
        self.output = nn.Linear(inputs, 1)

    def forward(self, numbers: Tensor, embeddings: Tensor) -> Tensor:
        values = torch.cat([numbers, embeddings.flatten(1)], 1) + 1  # at 0, the first ReLU would cut half off
        for unit in self.units:
            values = torch.relu(values + unit(values - 1))
        return self.output(values - 1)


HEADS = {"wdl": WideAndDeep, "deepfm": DeepFM, "dcn": DeepAndCross, "deep-crossing": DeepCrossing}


class Model(nn.Module):
    """Takes the arrays that `prepare.py` writes, and gives the probability of the label 1."""

    def __init__(self, embedding: nn.Module, head: nn.Module, about: dict[str, Any]) -> None:
        super().__init__()
        self.embedding, self.head = embedding, head
        self.register_buffer("means", torch.tensor(about["means"]))
        self.register_buffer("deviations", torch.tensor(about["deviations"]))

    def logits(self, numbers: Tensor, ids: Tensor) -> Tensor:
        standardised = (numbers - self.means) / self.deviations
        return self.head(with_bins(standardised), self.embedding(ids))

    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        return torch.sigmoid(self.logits(numbers, ids))
