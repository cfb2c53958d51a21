"""One training step, on Horovod (the real one or Trainshed's) or, given `ddp`, on PyTorch's own DDP over gloo.

Given `apart`, the ranks exchange nothing.
"""

import os
import sys

import torch
from torch import nn

from timing import measure


def time_training(name: str, width: int, batch: int, repeats: int) -> None:
    hidden = [module for _ in range(6) for module in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    if "ddp" in sys.argv:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif "apart" not in sys.argv:
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    inputs = torch.randn(batch, width)

    def step() -> None:
        optimizer.zero_grad()
        (model(inputs) - 1).square().mean().backward()
        optimizer.step()

    measure(name, step, repeats, reports=os.environ["RANK"] == "0")


if "ddp" in sys.argv:
    torch.distributed.init_process_group("gloo")
else:
    import horovod.torch as hvd

    hvd.init()
time_training("PyTorch step: six layers of 256, batch 64", 256, 64, 500)
time_training("PyTorch step: six layers of 1024, batch 64", 1024, 64, 60)
