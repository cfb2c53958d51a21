"""Elastic states with their own `save` and `restore`. Each trains for 6 steps, and the first attempt ends after 4.

The argument names the framework. Every state is compared with a twin that was never interrupted. Each function in
`MAKERS` returns a new state, a function that takes one step, and one that gives the values to compare.
"""

import argparse
import copy
import dataclasses
import logging
import os
import sys
import threading

import numpy as np

from horovod.common import basics, elastic

IS_FIRST = os.environ["TRAINSHED_ATTEMPT"] == "1"
KEPT = None


@dataclasses.dataclass
class Score:
    best: int


def plain_attributes():
    """`save` keeps its copy in an attribute, and also reads a lock, a logger and settings that differ by rank."""

    class State(elastic.ObjectState):
        def __init__(self):
            super().__init__(step=0)
            self.total, self.score, self.lock = 0, Score(0), threading.Lock()
            self.rank, self.args = basics.rank(), argparse.Namespace(rank=basics.rank())
            self.data = np.full(2, basics.rank())

        def save(self):  # it never calls its base, and takes a name that one might use
            with self.lock:
                logging.getLogger().debug("%s %s %s", self.rank, self.args.rank, np.ones(1).data)
                self._saved = self.total, copy.copy(self.score)

        def restore(self):
            self.total, self.score = self._saved

    def step():
        state.total += 2
        state.score.best += 3

    state = State()
    return state, step, lambda: [state.total, state.score == Score(18), state.rank, state.args.rank, *state.data]


def copies_made_in_place():
    """`save` fills arrays and containers that existed before training, one of them through another object."""
    weights = np.zeros(2)

    class Trainer:
        def __init__(self):
            self.history, self.shard = [], np.full(2, basics.rank())

        def keep(self):
            self.kept_history = list(self.history)

    class State(elastic.State):
        def __init__(self):
            self.trainer, self.copies, self.spare = Trainer(), [np.zeros(2)] * 2, np.zeros(2)
            super().__init__(step=0)

        def save(self):
            self.copies[0], self.copies[1] = weights.copy(), -weights
            self.spare[:] = weights
            self.trainer.keep()
            super().save()

        def restore(self):
            weights[:] = self.copies[0] + self.copies[1] + self.spare
            self.trainer.history[:] = self.trainer.kept_history
            super().restore()

    def step():
        weights[:] += [1, 2]
        history.append(state.step)

    state = State()
    history = state.trainer.history
    return state, step, lambda: [*weights, *history, *state.trainer.shard]


def a_global_and_names_in_strings():
    """`save` keeps its copy in a global, and names the attributes in strings."""

    def keep(state):
        global KEPT  # noqa: PLW0603
        KEPT = {name: getattr(state, name) for name in ("step", "total")}

    class State(elastic.State):
        total = 0

        def save(self):
            keep(self)

        def restore(self):
            vars(self).update(KEPT)

    def step():
        state.total += 5

    state = State()
    state.step = 0
    return state, step, lambda: [state.total]


def all_attributes():
    """`save` copies everything in `vars(self)`."""

    class State(elastic.State):
        def save(self):
            self.kept = copy.deepcopy({name: value for name, value in vars(self).items() if name != "kept"})

        def restore(self):
            self.__dict__.update(copy.deepcopy(self.kept))

    def step():
        state.seen.add(state.step)

    state = State()
    state.step, state.seen = 0, set()
    return state, step, lambda: sorted(state.seen)


def torch_model(base):
    """A subclass of this PyTorch state, whose `save` copies a model and an optimizer that are no attributes."""
    import torch

    import horovod.torch as hvd

    torch.manual_seed(0)
    net = torch.nn.Linear(1, 1)
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(net.parameters()), net.named_parameters())

    class State(getattr(hvd.elastic, base)):
        def save(self):
            self.kept = copy.deepcopy(optimizer.state_dict())
            self.shadow.load_state_dict(net.state_dict())
            super().save()

        def restore(self):
            net.load_state_dict(self.shadow.state_dict())
            optimizer.load_state_dict(self.kept)
            super().restore()

    def step():
        optimizer.zero_grad()
        net(torch.ones(1) + hvd.rank()).square().sum().backward()
        optimizer.step()

    state = State(step=0)
    state.shadow = torch.nn.Linear(1, 1)
    return state, step, lambda: [net.weight.item(), net.bias.item()]


def keras_model(base):
    """A subclass of this TensorFlow state, whose `save` copies variables that are no attributes."""
    import tensorflow as tf

    import horovod.keras as hvd
    import horovod.tensorflow.elastic

    net = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1, kernel_initializer="ones")])
    net.compile(hvd.DistributedOptimizer(tf.keras.optimizers.Adam(0.1)), "mse")
    counter, spare = tf.Variable(0), tf.Variable(0)

    class State(getattr(horovod.tensorflow.elastic, base)):
        def save(self):
            self.kept = [variable.numpy() for variable in self.variables()]
            spare.assign(counter)
            super().save()

        def restore(self):
            for variable, value in zip(self.variables(), self.kept):
                variable.assign(value)
            counter.assign(spare)
            super().restore()

        def variables(self):
            return [*net.weights, *net.optimizer.variables]

    def step():
        counter.assign_add(1)
        net.train_on_batch(np.ones((2, 1)) + hvd.rank(), np.zeros(2))

    state = State(step=0) if base == "ObjectState" else State(net, step=0)
    return state, step, lambda: [int(counter), *(weights.item() for weights in net.get_weights())]


def train(state, step, steps):
    """Step and commit until the state has taken so many steps."""
    while state.step < steps:
        step()
        state.step += 1
        state.commit()


MAKERS = {
    "plain": [plain_attributes, copies_made_in_place, a_global_and_names_in_strings, all_attributes],
    "pytorch": [lambda: torch_model("ObjectState"), lambda: torch_model("TorchState")],
    "tensorflow": [lambda: keras_model("ObjectState"), lambda: keras_model("TensorFlowKerasState")],
}


def resume(state, step):
    """Check where this attempt starts from, and train to where it ends."""
    assert state.step == (0 if IS_FIRST else 4), state.step
    train(state, step, 4 if IS_FIRST else 6)


basics.init()
for make in MAKERS[sys.argv[1]]:
    state, step, result = make()
    elastic.run(resume)(state, step)
    if not IS_FIRST:
        twin, twin_step, twin_result = make()
        train(twin, twin_step, 6)
        assert result() == twin_result(), (make.__name__, result(), twin_result())
basics.allgather_object(None)
if IS_FIRST:
    sys.exit(1)  # so that the job is restarted
print("whole")
