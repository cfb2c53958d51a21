"""torch.distributed.checkpoint, with a shard on each host. A step has its own folder, and the two newest are kept."""

import itertools
import shutil

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, zeros

import trial


def saved_steps():
    return sorted(int(folder.name.removeprefix("step-")) for folder in trial.CHECKPOINTS.glob("step-*"))


dist.init_process_group("gloo")
hosts = dist.get_world_size()
weights = zeros(hosts * trial.WEIGHTS, device_mesh=init_device_mesh("cpu", (hosts,)), placements=[Shard(0)])
state = {"weights": weights, "step": torch.tensor(0)}
newest = max(saved_steps(), default=0)
if newest:
    dcp.load(state, checkpoint_id=trial.CHECKPOINTS / f"step-{newest}")
trial.loaded(newest, weights=weights.full_tensor(), counter=state["step"])

for step in itertools.count(newest + 1):
    weights.to_local().add_(1)
    state["step"] += 1
    trial.saving(step)
    dcp.save(state, checkpoint_id=trial.CHECKPOINTS / f"step-{step}")
    for old in saved_steps()[:-2]:
        shutil.rmtree(trial.CHECKPOINTS / f"step-{old}")  # on every host, since each has a folder of its own
    trial.saved(step)
    if trial.is_last(step):
        break
dist.destroy_process_group()
