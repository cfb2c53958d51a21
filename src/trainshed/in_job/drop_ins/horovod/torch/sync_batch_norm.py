"""Batch normalisation over the batches of all ranks, on any device."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from horovod.common import basics
from horovod.torch.differentiable import allreduce


class SyncBatchNorm(_BatchNorm):
    """PyTorch's batch normalisation, with the mean and variance of all ranks' batches.

    The sums are differentiable collectives, so autograd finds the backward pass by itself.
    """

    def _check_input_dim(self, input: Any) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm needs at least two dimensions, not {input.dim()}.")

    def forward(self, input: Any) -> Any:
        if not self.training or basics.size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        axes = [0, *range(2, input.dim())]  # all but the channels
        per_channel = [1, -1] + [1] * (input.dim() - 2)
        own_count = values.new_tensor([input.numel() // input.size(1)])
        sums = allreduce(torch.cat([values.sum(axes), own_count]), op=basics.Sum)  # the count travels with the sums
        count = sums[-1].detach()
        mean = sums[:-1] / count
        centred = values - mean.view(per_channel)
        variance = allreduce(centred.square().sum(axes), op=basics.Sum) / count
        if self.track_running_stats:
            self._track(mean.detach(), variance.detach() * count / (count - 1))
        result = centred * torch.rsqrt(variance + self.eps).view(per_channel)
        if self.affine:
            result = result * self.weight.view(per_channel) + self.bias.view(per_channel)
        return result.to(input.dtype)

    def _track(self, mean: Any, variance: Any) -> None:
        """Update the running mean and variance."""
        self.num_batches_tracked.add_(1)
        weight = 1 / float(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), weight)
        self.running_var.lerp_(variance.to(self.running_var.dtype), weight)
