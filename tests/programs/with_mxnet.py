"""Checks of Horovod for MXNet.

N ranks with batch B must end with the weights of one process with batch N x B.
"""

import pickle

import mxnet as mx
import numpy as np

import horovod.mxnet as hvd

from checking import close, run_checks

hvd.init()
rank, size = hvd.rank(), hvd.size()
random = np.random.default_rng(0)
IDS = random.integers(20, size=(4, size, 6, 3))  # step, rank, example
TARGETS = random.normal(size=(4, size, 6, 1))
MINE, ALL = slice(rank, rank + 1), slice(0, size)


def batches(ranks):
    """Each step's ids and targets, for this slice of the ranks."""
    for ids, targets in zip(IDS, TARGETS, strict=True):
        yield mx.nd.array(ids[ranks].reshape(-1, 3)), mx.nd.array(targets[ranks].reshape(-1, 1))


def with_gluon(ranks, sparse):
    """The weights after training with Gluon on these ranks' data. On `MINE` the training is distributed."""
    mx.random.seed(ranks.start)
    network = mx.gluon.nn.Sequential(prefix="network")
    with network.name_scope():
        network.add(mx.gluon.nn.Embedding(50, 4, sparse_grad=sparse), mx.gluon.nn.Dense(1))  # its shape comes later
    network.initialize()
    parameters = network.collect_params()
    if ranks is MINE:
        hvd.broadcast_parameters(parameters)
    trainer = (hvd.DistributedTrainer if ranks is MINE else mx.gluon.Trainer)(parameters, "sgd", {"learning_rate": 0.1})
    for ids, targets in batches(ranks):
        with mx.autograd.record():
            loss = (network(ids) - targets) ** 2
        loss.backward()
        trainer.step(len(ids))
    return np.concatenate([parameter.data().asnumpy().ravel() for parameter in parameters.values()])


def check_gluon_parity():
    for sparse in (False, True):
        close(with_gluon(MINE, sparse), with_gluon(ALL, sparse))


def with_module(ranks):
    """The weights after training a Module on these ranks' data. On `MINE` the training is distributed."""
    rows = 6 * (ranks.stop - ranks.start)
    output = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), mx.sym.var("label"))
    module = mx.mod.Module(output, label_names=["label"])
    module.bind([("data", (rows, 3))], [("label", (rows, 1))])
    module.init_params(mx.init.Constant(0.1))
    optimizer = mx.optimizer.SGD(learning_rate=0.001, momentum=0.9, rescale_grad=1 / rows)
    module.init_optimizer(None, hvd.DistributedOptimizer(optimizer) if ranks is MINE else optimizer)
    for ids, targets in batches(ranks):
        module.forward_backward(mx.io.DataBatch([ids], [targets]))
        module.update()
    return np.concatenate([value.asnumpy().ravel() for _, value in sorted(module.get_params()[0].items())])


def check_module_parity():
    close(with_module(MINE), with_module(ALL))


def check_operations():
    mine, ranks = mx.nd.full(size, rank), list(range(size))
    assert hvd.allgather(mine[:1]).asnumpy().tolist() == hvd.alltoall(mine).asnumpy().tolist() == ranks
    assert hvd.reducescatter(mine, op=hvd.Sum).asnumpy().tolist() == [sum(ranks)]
    hvd.allreduce_(mine, average=False)
    assert mine.asnumpy().tolist() == [sum(ranks)] * size


def check_a_process_set():
    """Rank 0 stays outside, and trains on its own gradients."""
    others = hvd.add_process_set(range(1, size))
    mine, mean = mx.nd.full(size - 1, rank), size / 2 if rank else 0
    if others.included():
        only = {"process_set": others}
        results = [hvd.allreduce(mine, **only), hvd.reducescatter(mine, **only), hvd.broadcast(mine, size - 1, **only)]
        close([result[0].asscalar() for result in results], [mean, mean, size - 1])
        close([hvd.allgather(mine[:1], **only).asnumpy(), hvd.alltoall(mine, **only).asnumpy()], [others.ranks] * 2)
    weight = mx.nd.zeros(1)
    optimizer = hvd.DistributedOptimizer(mx.optimizer.SGD(learning_rate=1), process_set=others)
    pickle.loads(pickle.dumps(optimizer)).update(0, weight, mx.nd.full(1, rank + 1), None)
    parameter = mx.gluon.Parameter("weight", shape=(1,), init=mx.init.Zero())
    parameter.initialize()
    parameter.grad()[:] = rank + 1
    hvd.DistributedTrainer([parameter], "sgd", {"learning_rate": 1}, process_set=others).step(1, ignore_stale_grad=True)
    close([weight.asscalar(), parameter.grad().asscalar()], [-mean - 1, mean + 1])


run_checks(globals())
