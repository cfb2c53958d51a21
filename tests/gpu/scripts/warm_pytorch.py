"""Tells an unseeded draw on the GPU, and the result of training there from a seed."""

import torch

from reporting import tell
from torch_training import DEVICE, batches, network, sgd, train

tell("draw", "", repr(torch.rand(1, device=DEVICE).item()))
model = network().to(DEVICE)
tell("weights", "", repr(train(model, sgd(model), batches(1))[-1].weight.tolist()))
