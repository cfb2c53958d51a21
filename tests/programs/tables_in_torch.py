"""Checks of sharded embeddings in PyTorch, against one process with `nn.Embedding`."""

import io
import tempfile

import torch

import horovod.torch as hvd
from trainshed_job.embeddings import SGD, Adagrad, Adam
from trainshed_job.embeddings.torch import ShardedEmbedding, load_tables, plain_model, save_tables

from checking import close, raises, run_checks
from embedded import ROWS, WIDTH, batches, share

hvd.init()


class Model(torch.nn.Module):
    """Uses its table twice."""

    def __init__(self, embedding):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.dense = embedding, torch.nn.Linear(3 * WIDTH, 1)

    def forward(self, ids):
        return self.dense((self.embedding(ids) * self.embedding(ids[:, :1])).flatten(1))


def fit(model, optimizers, rank, size):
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
        for name, weights in whole.state_dict().items() if plain else ():
            close(plain.state_dict()[name], weights)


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


def check_a_sharded_model_is_not_saved_without_its_table():
    with raises("spread over the ranks"):
        torch.save(ShardedEmbedding(9, 2), io.BytesIO())


run_checks(globals())
