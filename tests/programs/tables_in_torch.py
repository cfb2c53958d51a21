"""Checks of sharded embeddings in PyTorch, against one process with `nn.Embedding`."""

import contextlib
import copy
import io
import itertools
import tempfile
import time
from unittest import mock

import numpy as np
import torch

import horovod.torch as hvd
from smdistributed.dataparallel.torch.parallel.distributed import DistributedDataParallel
from trainshed_job.embeddings import SGD, Adagrad, Adam, kernels
from trainshed_job.embeddings.torch import ShardedEmbedding, load_tables, plain_model, save_tables

from checking import close, raises, run_checks
from embedded import ROWS, WIDTH, batches, share

hvd.init()


class Model(torch.nn.Module):
    """A model that uses its embedding twice."""

    def __init__(self, embedding):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.dense = embedding, torch.nn.Linear(3 * WIDTH, 1)

    def forward(self, ids):
        return self.dense((self.embedding(ids) * self.embedding(ids[:, :1])).flatten(1))


def fit(model, optimizers, rank, size):
    """Train on one rank's part of each batch."""
    for batch in batches():
        ids, targets = (torch.from_numpy(share(array, rank, size)) for array in batch)
        model.zero_grad()
        (model(ids) - targets).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()


def check_parity():
    for ours, theirs in ((SGD, torch.optim.SGD), (Adagrad, torch.optim.Adagrad), (Adam, torch.optim.SparseAdam)):
        sharded = Model(ShardedEmbedding(ROWS, WIDTH, ours(0.05), initializer=0.5))
        start = hvd.broadcast_object(sharded.embedding.table.gather(), 0)
        whole = Model(torch.nn.Embedding.from_pretrained(torch.tensor(start), freeze=False, sparse=True))
        fit(whole, [theirs(whole.embedding.parameters(), 0.05), torch.optim.SGD(whole.dense.parameters(), 0.1)], 0, 1)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(sharded.parameters(), 0.1), sharded.named_parameters())
        hvd.broadcast_optimizer_state(optimizer, 0)
        fit(sharded, [optimizer], hvd.rank(), hvd.size())
        assert abs(whole.embedding.weight.detach().numpy() - start).max() > 0.01
        plain = plain_model(sharded)
        assert (plain is None) == (hvd.rank() > 0)
        if plain:
            for name, weights in whole.state_dict().items():
                close(plain.state_dict()[name], weights)


def check_the_compiled_loops_give_the_bits_of_pytorchs_own():
    tables = []
    for library in (kernels.library, None):
        with mock.patch.object(kernels, "library", library), mock.patch("torch.get_num_threads", return_value=1):
            model = Model(ShardedEmbedding(ROWS, WIDTH, SGD(0.05), initializer=0.5, seed=0))
            fit(model, [hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1))], hvd.rank(), hvd.size())
            assert model.embedding(torch.tensor(3)).shape == (WIDTH,)
            nothing = model.embedding(torch.empty(0, 2, dtype=torch.int64))
            nothing.sum().backward()
            assert nothing.shape == (0, 2, WIDTH)
            tables.append(model.embedding(torch.arange(ROWS)).detach())
    close(*tables, 0)


def check_the_table_moves_only_with_its_optimizer():
    layer, ids = ShardedEmbedding(9, 2, SGD(1)), torch.tensor([3])
    optimizer, before = torch.optim.Adam(layer.parameters()), layer(ids).detach()
    layer(ids).sum().backward()
    optimizer.zero_grad()  # a step that is skipped
    for _ in range(2):
        layer(ids).sum().backward()
    close(layer(ids).detach(), before)
    with tempfile.TemporaryDirectory() as folder:
        save_tables(layer, folder)
        optimizer.step()
        close(layer(ids).detach(), before - 2)
        load_tables(layer, folder)
    close(layer(ids).detach(), before)


def check_a_step_takes_one_meeting_after_its_lookup():
    layer, ids = ShardedEmbedding(9, 1, SGD(1), initializer=0), torch.tensor([3])
    dense = torch.nn.Parameter(torch.ones(1))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([layer.handle, dense], 0.0))
    scheduler = layer.table.world.scheduler
    for steps in (1, 2):
        optimizer.zero_grad()
        (layer(ids).sum() * dense).backward()
        rounds = scheduler.rounds
        optimizer.step()
        assert scheduler.rounds == rounds + 1
        close(layer(ids).item(), -steps)
        optimizer.load_state_dict(optimizer.state_dict())  # which moves the step's hooks


def check_a_sharded_model_is_not_saved_without_its_table():
    with raises("spread over the ranks"):
        torch.save(ShardedEmbedding(9, 2), io.BytesIO())


def pair(table_optimizer):
    """A sharded model, and a plain one that has loaded its state."""
    sharded = Model(ShardedEmbedding(ROWS, WIDTH, table_optimizer, initializer=0.5))
    plain = Model(torch.nn.Embedding(ROWS, WIDTH))
    plain.load_state_dict(sharded.state_dict())
    return sharded, plain


def same_state(model, expected):
    assert model.state_dict().keys() == expected.state_dict().keys()
    for name, weights in expected.state_dict().items():
        close(model.state_dict()[name], weights)


def train_scaled_and_clipped(model, optimizer, rank, size, clip):
    """Train with loss scaling, an overflow in one rank's rows, two passes for each step, and clipping.

    Returns the gradient's norms after the overflow, and the last scale.
    """
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    norms = []
    for step, batch in enumerate(batches()):
        ids, targets = (torch.from_numpy(share(array, rank, size)) for array in batch)
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        for columns in ([0, 1, 2], [2, 2, 1]):
            overflows = step == 1 and rank == 0
            embedding = getattr(model, "module", model).embedding
            hook = embedding.register_forward_hook(overflow if overflows else lambda *_: None)
            scaler.scale((model(ids[:, columns]) - targets).square().mean()).backward()
            hook.remove()
        is_horovod = hasattr(optimizer, "synchronize")
        if is_horovod:
            optimizer.synchronize()
        scaler.unscale_(optimizer)
        for parameter in model.parameters():
            parameter.grad /= 2
        norms.append(float(clip(model.parameters()) or 0))
        with optimizer.skip_synchronize() if is_horovod else contextlib.nullcontext():
            scaler.step(optimizer)
        scaler.update()
    return [*norms[2:], scaler.get_scale()]


def overflow(layer, ids, output):
    """A forward hook that makes the layer's gradient infinite."""
    output.register_hook(lambda gradient: gradient * torch.inf)


def check_loss_scaling_clipping_and_accumulation():
    clips = (
        lambda parameters: torch.nn.utils.clip_grad_norm_(parameters, 0.1),
        lambda parameters: torch.nn.utils.clip_grad_norm_(parameters, 0.05, "inf"),
        lambda parameters: torch.nn.utils.clip_grad_value_(parameters, 0.02),
    )
    for clip, api in itertools.product(clips, ("horovod", "ddp")):
        sharded, plain = pair(SGD(0.5))
        expected = train_scaled_and_clipped(plain, torch.optim.SGD(plain.parameters(), 0.5), 0, 1, clip)
        model, optimizer = sharded, torch.optim.SGD(sharded.parameters(), 0.5)
        if api == "horovod":
            optimizer = hvd.DistributedOptimizer(optimizer, backward_passes_per_step=2)
        else:
            model = DistributedDataParallel(sharded)
        close(train_scaled_and_clipped(model, optimizer, hvd.rank(), hvd.size(), clip), expected)
        same_state(sharded, plain)


def check_a_fused_optimizer_unscales_the_table_and_a_closure_clips_it():
    layer, ids = ShardedEmbedding(9, 1, SGD(1), initializer=0), torch.tensor([3])
    dense = torch.nn.Parameter(torch.ones(1))
    optimizer, scaler = torch.optim.Adam([layer.handle, dense], 0.0, fused=True), torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(layer(ids).sum() * dense * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    close(layer(ids).item(), -1)

    def closure():
        optimizer.zero_grad()
        layer(ids).sum().backward()
        torch.nn.utils.clip_grad_value_(layer.parameters(), 0.25)

    optimizer.step(closure)
    close(layer(ids).item(), -1.25)


def check_rank_0_alone_saves_and_loads_the_model_and_its_optimizer():
    def distributed(model):
        return hvd.DistributedOptimizer(torch.optim.Adagrad(model.parameters(), 0.05), model.named_parameters())

    sharded, plain = pair(Adagrad(0.05))
    optimizer, plain_optimizer = distributed(sharded), torch.optim.Adagrad(plain.parameters(), 0.05)
    fit(sharded, [optimizer], hvd.rank(), hvd.size())
    fit(plain, [plain_optimizer], 0, 1)
    file, best = io.BytesIO(), copy.deepcopy(sharded.state_dict())
    if hvd.rank() == 0:
        torch.save([sharded.state_dict(), optimizer.state_dict()], file)
    fit(sharded, [optimizer], hvd.rank(), hvd.size())
    sharded.load_state_dict(best)
    same_state(sharded, plain)

    resumed, _ = pair(Adagrad(0.05))
    optimizer = distributed(resumed)
    if hvd.rank() == 0:
        weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        assert type(weights["embedding.weight"]) is torch.Tensor
        resumed.load_state_dict(weights)
        optimizer.load_state_dict(state)
    hvd.broadcast_parameters(resumed.state_dict(), 0)
    hvd.broadcast_optimizer_state(optimizer, 0)
    same_state(resumed, plain)
    fit(resumed, [optimizer], hvd.rank(), hvd.size())
    fit(plain, [plain_optimizer], 0, 1)
    same_state(resumed, plain)


def check_an_elastic_state_restores_the_table_and_a_sum_is_a_sum():
    layer, ids = ShardedEmbedding(9, 1, SGD(lambda steps: steps + 1), initializer=0), torch.tensor([3])
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(layer.parameters()), op=hvd.Sum)
    state = hvd.elastic.TorchState(layer, optimizer)
    for expected, then in ((-1, state.restore), (-1, state.commit), (-3, state.restore), (-3, state.sync)):
        optimizer.zero_grad()
        layer(ids).sum().backward()
        optimizer.step()
        close(layer(ids).item(), expected * hvd.size())
        then()


def check_a_state_without_the_table_needs_load_tables():
    """Such a state is what `save_whole=False` gives, and what earlier releases saved."""
    apart, ids = ShardedEmbedding(9, 2, save_whole=False), torch.tensor([3])
    assert list(apart.state_dict()) == ["handle"]
    layer = ShardedEmbedding(9, 2)
    layer.load_state_dict(apart.state_dict())
    layer.load_state_dict(copy.deepcopy(layer.state_dict()))  # as hvd.elastic.run does, before the script can load it
    with raises("do not hold table", "load_tables"):
        layer(ids)
    with tempfile.TemporaryDirectory() as folder:
        save_tables(apart, folder)
        load_tables(layer, folder)
    layer.load_state_dict(apart.state_dict())
    close(layer(ids).detach(), apart(ids).detach())
    with raises("is 9 by 2", "(8, 2)"):
        layer.load_state_dict({"weight": torch.zeros(8, 2)})
    with raises("Missing key", "weight"):
        layer.load_state_dict({})
    layer.state_dict()["weight"].copy_(torch.ones(9, 2))
    close(layer(ids).detach(), [[1, 1]])


def check_rank_0_saves_after_the_others_have_ended():
    """This must be the last check."""
    layer = ShardedEmbedding(300_000, 32, initializer=lambda _, shape: np.ones(shape))  # each share is many messages
    if hvd.rank() == 0:
        time.sleep(1.5)
        assert layer.state_dict()["weight"].eq(1).all()


run_checks(globals())
