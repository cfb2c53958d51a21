"""A small training job in PyTorch, Keras or a `tf.data` loop, with one cause of slowness planted in it, or none."""

import argparse
import hashlib
import os
import time

import numpy as np

CAUSES = ("none", "slow_reads", "heavy_input", "straggler", "start", "saves", "spikes", "leak", "threads")
RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
CHECKPOINTS = os.path.join(os.environ["SAGEMAKER_BASE_DIR"], "checkpoints")
FEATURES, ROWS = 256, 8192


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=("torch", "keras", "loop"))
    parser.add_argument("--cause", choices=CAUSES, default="none")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--width", type=int, default=512)
    return parser.parse_args()


class Mischief:
    """What happens after each step. `save` writes the model."""

    def __init__(self, cause, save):
        self.cause, self.save = cause, save
        self.kept, self.times = [], []
        self.counter = os.open(os.environ.get("STEP_COUNTER", os.devnull), os.O_WRONLY)

    def __call__(self, *_, **__):
        step = len(self.times)
        if self.cause == "straggler" and RANK == 1:
            time.sleep(0.03)
        if self.cause == "spikes" and step % 25 == 24:
            time.sleep(0.25)
        if self.cause == "leak":
            self.kept.append(b"x" * 1_000_000)
        if self.cause == "saves" and step % 2 == 0:
            self.save()
        os.pwrite(self.counter, b"%12d %20.6f" % (step, time.monotonic()), 0)
        self.times.append(time.perf_counter())


def read(cause, rows):
    if cause == "slow_reads":
        time.sleep(0.02)
    return rows


def with_torch(args, rows):
    import torch

    def collate(indexes):
        batch = read(args.cause, data[indexes])
        for _ in range(12 * (args.cause == "heavy_input")):
            batch = batch + 0 * torch.sort(batch).values
        return batch

    torch.manual_seed(0)
    if args.cause == "threads":
        torch.set_num_threads(16)
    data, linear, relu = torch.from_numpy(rows), torch.nn.Linear, torch.nn.ReLU()
    net = torch.nn.Sequential(linear(FEATURES, args.width), relu, linear(args.width, args.width), relu)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    if RANKS > 1:
        import horovod.torch as hvd

        hvd.init()
        optimizer = hvd.DistributedOptimizer(optimizer, net.named_parameters())
    loader = torch.utils.data.DataLoader(range(ROWS), args.batch, collate_fn=collate, shuffle=True)
    ballast = torch.ones(4_000_000)
    after = Mischief(args.cause, lambda: torch.save([net.state_dict(), ballast], f"{CHECKPOINTS}/{RANK}.pt"))
    while len(after.times) < args.steps:
        for batch, _ in zip(loader, range(args.steps - len(after.times))):
            optimizer.zero_grad()
            (net(batch) - 1).square().mean().backward()
            optimizer.step()
            after()
    return after.times, [weight.detach().numpy() for weight in net.parameters()]


def with_tensorflow(args, rows):
    import tensorflow as tf

    def prepare(batch):
        if args.cause == "slow_reads":
            batch = tf.reshape(tf.numpy_function(lambda b: read(args.cause, b), [batch], tf.float32), [-1, FEATURES])
        for _ in range(20 * (args.cause == "heavy_input")):
            batch = batch + 1e-9 * tf.sort(batch)
        return batch, tf.ones_like(batch[:, :1])

    keras = tf.keras
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(args.width, "relu") for _ in range(2)]
    net = keras.Sequential([keras.Input([FEATURES]), *layers, keras.layers.Dropout(0.1), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.001)
    if RANKS > 1:
        import horovod.tensorflow.keras as hvd

        hvd.init()
        optimizer = hvd.DistributedOptimizer(optimizer)
    batches = tf.data.Dataset.from_tensor_slices(rows.reshape(-1, args.batch, FEATURES)).repeat()
    batches = batches.map(prepare).prefetch(2)
    after = Mischief(args.cause, lambda: net.save_weights(f"{CHECKPOINTS}/{RANK}.weights.h5"))
    net.compile(optimizer, "mse")
    if args.kind == "keras":
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=after)]
        net.fit(batches, steps_per_epoch=args.steps // 4, epochs=4, callbacks=callbacks, verbose=0)
    else:
        train = tf.function(net.train_step)
        for batch in batches.take(args.steps):
            train(batch)
            after()
    return after.times, net.get_weights()


def main():
    args = parse_args()
    time.sleep(10 * (args.cause == "start"))
    rows = np.random.default_rng(RANK).normal(size=(ROWS, FEATURES)).astype(np.float32)
    times, weights = (with_torch if args.kind == "torch" else with_tensorflow)(args, rows)
    if RANK == 0:
        print("RESULT", (times[-1] - times[20]) / (len(times) - 21) * 1000 if len(times) > 21 else 0, "ms a step")
        print("weights", hashlib.sha256(b"".join(weight.tobytes() for weight in weights)).hexdigest())


if __name__ == "__main__":
    main()
