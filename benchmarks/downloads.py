"""A whole job with a File channel in S3, beside `aws s3 sync` from the same server. Linux only."""

import argparse
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import harness
from harness import TRAINSHED, alternate, command

PEER = "awscli==1.46.3"
LARGE_BYTES = 1 << 30
SMALL_FILES, SMALL_BYTES = 5000, 16 << 10


def contenders(aws: Path, source: str, scratch: Path) -> dict[str, Callable[[], None]]:
    """Each removes what it downloaded, as a job does."""
    script = scratch / "code/empty.py"
    script.parent.mkdir(exist_ok=True)
    script.touch()
    job = command([TRAINSHED, "run", script, "--channel", f"train={source}"])
    numbers = itertools.count()

    def sync() -> None:
        target = scratch / f"synced-{next(numbers)}"
        command([aws, "s3", "sync", "--quiet", source, target])()
        shutil.rmtree(target)

    def cold() -> None:
        shutil.rmtree(scratch / "cache/downloads", ignore_errors=True)
        job()

    return {"aws s3 sync": sync, "trainshed run": cold, "trainshed run, again": job}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    aws = harness.peer_environment("awscli", [PEER]) / "bin/aws"
    harness.cut_off_network()
    print(harness.hardware())
    with harness.scratch_home() as scratch, harness.s3_bucket(scratch) as bucket:
        os.environ["TRAINSHED_CACHE"] = str(scratch / "cache")
        bucket.put({"large/data": os.urandom(LARGE_BYTES)})
        bucket.put({f"small/{n // 100}/{n}": os.urandom(SMALL_BYTES) for n in range(SMALL_FILES)})
        os.sync()
        for title, prefix in (("One file of 1 GiB", "large"), ("5,000 files of 16 KiB", "small")):
            medians = alternate(contenders(aws, f"{bucket.uri}/{prefix}/", scratch), rounds)
            print(f"\n{title}")
            for name, seconds in medians.items():
                print(f"  {name:24} {seconds:6.2f} s   {medians['aws s3 sync'] / seconds:.2f}x")


if __name__ == "__main__":
    main()
