"""A click-through-rate model whose embedding table is split over the ranks."""

from __future__ import annotations

import argparse
import copy
import math
import os
import shutil
from pathlib import Path

import networks
import numpy as np
import prepared
import torch
from scores import scores

import horovod.torch as hvd
from trainshed_job.embeddings import Adagrad
from trainshed_job.embeddings.torch import ShardedEmbedding, load_tables, plain_model, save_tables

SCORING_BATCH = 4096


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=networks.HEADS, default="wdl")
    parser.add_argument("--epochs", type=int, default=4, help="the one with the best validation loss is kept")
    parser.add_argument("--batch-size", type=int, default=256, help="of all ranks together")
    parser.add_argument("--learning-rate", type=float, default=0.002, help="Adam's, for the dense weights")
    parser.add_argument("--decay", type=float, default=0.3, help="multiplies that rate after each epoch")
    parser.add_argument("--table-rate", type=float, default=0.08, help="Adagrad's, for the table")
    parser.add_argument("--dropout", type=float, default=0.3)
    parser.add_argument("--width", type=int, default=8, help="of an embedding")
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    return parser.parse_args()


def make_model(args: argparse.Namespace) -> networks.Model:
    about = prepared.about()
    sizes = about["column_sizes"]
    # An accumulator that starts well above one row's squared gradient keeps the weights of rare ids small.
    optimizer = Adagrad(args.table_rate, initial_accumulator=2.5e-4)
    # The table stays out of state_dict() and so of the commits: each rank saves only its own share, with save_tables.
    embedding = ShardedEmbedding(sum(sizes), args.width, optimizer, initializer=0.001, seed=args.seed, save_whole=False)
    numbers = len(about["means"]) * networks.FEATURES_PER_NUMBER
    head = networks.HEADS[args.model](numbers, len(sizes), args.width, args.hidden, args.dropout)
    return networks.Model(embedding, head, about)


def own_share(rows: np.ndarray) -> np.ndarray:
    """It may be empty. The rank still takes part in the lookup, since it holds rows that the others need."""
    return np.array_split(rows, hvd.size())[hvd.rank()]


def tensors(model: networks.Model, split: prepared.Split, rows: np.ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(model.means.device) for array in split.take(own_share(rows))]


def train_epoch(
    model: networks.Model, optimizer: torch.optim.Optimizer, split: prepared.Split, epoch: int, args: argparse.Namespace
) -> None:
    model.train()
    for group in optimizer.param_groups:
        group["lr"] = args.learning_rate * args.decay**epoch
    order = np.random.default_rng([args.seed, epoch]).permutation(len(split.labels))
    for start in range(0, len(order), args.batch_size):
        batch = order[start : start + args.batch_size]
        numbers, ids, labels = tensors(model, split, batch)
        optimizer.zero_grad()
        logits = model.logits(numbers, ids)
        total = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        (total * hvd.size() / len(batch)).backward()  # the ranks' mean is then the batch's, however it was split
        optimizer.step()


@torch.no_grad()
def evaluate(model: networks.Model, split: prepared.Split, name: str) -> dict[str, float]:
    model.eval()
    count = len(split.labels)
    batches = (np.arange(start, min(start + SCORING_BATCH, count)) for start in range(0, count, SCORING_BATCH))
    probabilities = torch.cat([hvd.allgather(model(*tensors(model, split, rows)[:2])).cpu() for rows in batches])
    results = scores(split.labels[:, 0], probabilities[:, 0].numpy())
    if hvd.rank() == 0:
        print(*(f"{name}_{key}={value:.4f}" for key, value in results.items()), f"{name}_rows={len(probabilities)}")
    return results


def export(model: networks.Model, split: prepared.Split, folder: Path) -> None:
    """A file that needs only PyTorch, and what it takes to turn raw rows into its inputs."""
    if (plain := plain_model(model)) is None:
        return
    example = tuple(torch.from_numpy(array) for array in split.take([0, 0])[:2])
    rows = {0: torch.export.Dim("rows")}
    torch.export.save(torch.export.export(plain.cpu(), example, dynamic_shapes=(rows, rows)), folder / "model.pt2")
    for name in ("about.json", "vocabulary.npy"):
        shutil.copyfile(prepared.folder() / name, folder / name)


def commit(state: hvd.elastic.TorchState, loss: float, tables: Path) -> None:
    """Each rank saves its part of the table under the epoch's number, and only then does the commit point to it."""
    state.epoch += 1
    if loss < state.best_loss:
        state.best_loss, state.best_epoch, state.best_weights = (
            loss,
            state.epoch,
            copy.deepcopy(state.model.state_dict()),
        )
    state.generators = hvd.allgather_object(torch.get_rng_state())
    save_tables(state.model, tables / str(state.epoch))
    state.commit()
    hvd.barrier()
    for folder in tables.iterdir():
        if int(folder.name) not in (state.epoch, state.best_epoch):
            shutil.rmtree(folder, ignore_errors=True)  # another rank of this host may be at it too
    hvd.barrier()


@hvd.elastic.run
def fit(state: hvd.elastic.TorchState, args: argparse.Namespace) -> None:
    """Go on from the last commit, if there is one, and end with the best epoch's weights."""
    model, rows = state.model, prepared.split("train")
    held_out = math.ceil(len(rows.labels) / 10)
    training, validation = rows.take(slice(-held_out)), rows.take(slice(-held_out, None))
    tables = Path(os.environ["SM_INPUT_DIR"]).with_name("checkpoints") / "tables"
    if state.epoch:
        load_tables(model, tables / str(state.epoch))
        torch.set_rng_state(state.generators[hvd.rank() % len(state.generators)])
    for epoch in range(state.epoch, args.epochs):
        train_epoch(model, state.optimizer, training, epoch, args)
        commit(state, evaluate(model, validation, "val")["log_loss"], tables)
    if not state.best_epoch:
        raise ValueError("No epoch gave a finite loss. Lower the learning rates, or raise epochs.")
    model.load_state_dict(state.best_weights)
    load_tables(model, tables / str(state.best_epoch))
    evaluate(model, validation, "best_val")


def main() -> None:
    args = parse_args()
    hvd.init()
    torch.manual_seed(args.seed + hvd.rank())
    model = make_model(args).to(f"cuda:{hvd.local_rank()}" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), args.learning_rate)
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    progress = {"epoch": 0, "generators": [], "best_epoch": 0, "best_loss": math.inf, "best_weights": None}
    fit(hvd.elastic.TorchState(model, optimizer, **progress), args)
    evaluate(model, test := prepared.split("test"), "test")
    export(model, test, args.model_dir)


if __name__ == "__main__":
    main()
