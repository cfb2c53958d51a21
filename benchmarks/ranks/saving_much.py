"""Computes, saves a large checkpoint in a new folder, and deletes all but the two newest; again and again."""

import argparse
import hashlib
import os
import shutil
import time
from pathlib import Path

SHARDS = 4
BLOCK_BYTES = 1_000_000


def compute(blocks, block):
    """A fixed amount of work on one core, which takes longer if the mirror competes for it."""
    for _ in range(blocks):
        hashlib.sha256(block)


def save(folder, megabytes, block):
    folder.mkdir(parents=True)
    for shard in range(SHARDS):
        with open(folder / f"shard-{shard}", "wb") as file:
            for _ in range(megabytes // SHARDS):
                file.write(block)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    for name in ("saves", "megabytes", "blocks"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    began = time.perf_counter()
    for step in range(1, args.saves + 1):
        block = os.urandom(BLOCK_BYTES)
        compute(args.blocks, block)
        save(args.folder / f"step-{step}", args.megabytes, block)
        print(f"saved {step} at {time.time()}")
        if step > 2:
            shutil.rmtree(args.folder / f"step-{step - 2}")
    print(f"script took {time.perf_counter() - began}")


if __name__ == "__main__":
    main()
