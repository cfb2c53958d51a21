"""Pipe mode beside AWS's `PipeModeDataset` and `cat`, and its memory on a short and a long stream. Linux only."""

import argparse
import base64
import json
import os
import random
import subprocess
from pathlib import Path

from trainshed.core.reporter import Reporter
from trainshed.runtimes import interpreters

import harness
from harness import CACHE, RANKS, TRAINSHED, reported
from support.records import recordio, tfrecord

PEER = ["sagemaker-tensorflow==2.14.0.1.20.0", "tensorflow-cpu==2.14.1", "numpy<2"]
PEER_PYTHON = (3, 10)
RECORDS = 100_000
RECORD_BYTES = 3 * 1024
SMALL_FILES = "TFRecord-small-files"
FRAMINGS = {"TFRecord": tfrecord, "RecordIO": recordio, "TextLine": lambda record: record + b"\n"}


def write_channels(scratch: Path) -> None:
    chance = random.Random(0)
    records = [base64.b64encode(chance.randbytes(RECORD_BYTES // 4 * 3)) for _ in range(RECORDS)]
    for name, frame in FRAMINGS.items():
        (scratch / name).mkdir()
        (scratch / name / "data").write_bytes(b"".join(map(frame, records)))
    (scratch / SMALL_FILES).mkdir()
    for start in range(0, RECORDS, 1000):
        (scratch / SMALL_FILES / f"{start:06}").write_bytes(b"".join(map(tfrecord, records[start : start + 1000])))
    os.sync()


def job(python: Path, script: str, channels: dict[str, Path | str], *flags: str) -> list[str | Path]:
    argv: list[str | Path] = [TRAINSHED, "run", RANKS / script, "--python", python]
    for name, source in channels.items():
        argv += ["--channel", f"{name}={source}", "--channel-set", f"{name}.mode=Pipe"]
    return [*argv, *flags]


def time_records(python: Path, scratch: Path, rounds: int) -> None:
    channels = {name: scratch / name for name in (*FRAMINGS, SMALL_FILES)}
    rates = reported({"": job(python, "read_records.py", channels, "--", str(scratch), str(RECORDS))}, rounds)
    readers = ("AWS", "Trainshed", "plain file")
    print(f"\n{'Records a second':24}" + "".join(f"{name:>12}" for name in readers) + "   against AWS")
    for channel in channels:
        row = [rates[key][""] for reader in readers if (key := f"{channel}, {reader}") in rates]
        print(f"{channel:24}{''.join(f'{rate:12,.0f}' for rate in row):36}   {row[1] / row[0]:.2f}x")


def time_bytes(python: Path, file: Path, rounds: int) -> None:
    rates = reported({"": job(python, "read_bytes.py", {"train": file}, "--", str(file))}, rounds)
    print("\nRaw bytes")
    for name, rate in rates.items():
        print(f"  {name:36} {rate['']:.2f} GB/s   {rate[''] / rates['cat']['']:.2f} of cat")


def measure_memory(python: Path, file: Path, scratch: Path) -> None:
    """A manifest names the same file again and again."""
    with harness.s3_bucket(scratch) as bucket:
        bucket.client.upload_file(str(file), bucket.name, file.name)
        contenders = {}
        for source, prefix in (("local", f"{file.parent}/"), ("S3", f"{bucket.uri}/")):
            for gigabytes in (1, 10):
                manifest = scratch / f"{source}-{gigabytes}.manifest"
                times = -(-gigabytes * 10**9 // file.stat().st_size)
                manifest.write_text(json.dumps([{"prefix": prefix}, *[file.name] * times]))
                flags = ("--channel-set", "train.data_type=ManifestFile")
                contenders[f"{source}, {gigabytes} GB"] = job(python, "read_stream.py", {"train": manifest}, *flags)
        print(f"\n{'Peak memory':20}" + "".join(f"{name:>14}" for name in contenders))
        for subject, sizes in reported(contenders, 1).items():
            print(f"{subject:20}" + "".join(f"{size:14.1f}" for size in sizes.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    rounds = parser.parse_args().rounds
    os.environ["TRAINSHED_CACHE"] = str(CACHE / "environments")
    base = interpreters.find(PEER_PYTHON, lambda version: version[:2] == PEER_PYTHON, Reporter.of_texts(print))
    python = harness.peer_environment("pipe-mode", PEER, base.executable) / "bin/python"
    with harness.scratch_home():  # builds the environment, while it still can
        subprocess.run(job(python, "timing.py", {}), capture_output=True, check=True)
    harness.cut_off_network()
    print(harness.hardware())
    with harness.scratch_home() as scratch:
        write_channels(scratch)
        time_records(python, scratch, rounds)
        time_bytes(python, scratch / "TFRecord/data", rounds)
        measure_memory(python, scratch / "TFRecord/data", scratch)


if __name__ == "__main__":
    main()
