"""Turn CIFAR-10's binary version into three channels of sharded TFRecords. Needs only the standard library."""

from __future__ import annotations

import argparse
import tarfile
from pathlib import Path, PurePosixPath

import tfrecords

PIXELS = 32 * 32
ROW_BYTES = 1 + 3 * PIXELS  # the label, then the red, green and blue planes
TRAINING_BATCHES = [f"data_batch_{number}.bin" for number in range(1, 6)]
TEST_BATCH = "test_batch.bin"
BATCHES = [*TRAINING_BATCHES, TEST_BATCH]


class LayoutError(Exception):
    """The source is not CIFAR-10's binary version."""


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="cifar-10-binary.tar.gz, or the folder that it unpacks to")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data", help="default: %(default)s")
    parser.add_argument("--shards", type=int, default=8, help="files of training images (default: %(default)s)")
    args = parser.parse_args()
    if args.shards < 1:
        parser.error("--shards must be 1 or more")
    return args


def read_batches(source: Path) -> dict[str, bytes]:
    if source.is_dir():
        found = {file.name: file.read_bytes() for file in source.rglob("*.bin") if file.name in BATCHES}
    else:
        try:
            with tarfile.open(source) as archive:
                members = ((PurePosixPath(member.name).name, member) for member in archive if member.isfile())
                found = {name: archive.extractfile(member).read() for name, member in members if name in BATCHES}
        except (tarfile.TarError, EOFError):
            raise LayoutError(f"{source} is neither a folder nor a whole tar archive.") from None
    if absent := [name for name in BATCHES if name not in found]:
        raise LayoutError(f"{source} lacks {', '.join(absent)}. Take CIFAR-10's binary version, not the Python one.")
    return found


def rows_of(name: str, batch: bytes) -> list[bytes]:
    if not batch or len(batch) % ROW_BYTES:
        raise LayoutError(f"{name} is cut short: {len(batch):,} bytes are no whole number of images of {ROW_BYTES:,}.")
    rows = [batch[start : start + ROW_BYTES] for start in range(0, len(batch), ROW_BYTES)]
    for number, row in enumerate(rows, 1):
        if row[0] > 9:
            raise LayoutError(f"Image {number} of {name} has the label {row[0]}, and CIFAR-10's go from 0 to 9.")
    return rows


def as_record(row: bytes) -> bytes:
    image = bytearray(3 * PIXELS)  # by height, width and colour, as a network reads it
    for colour in range(3):
        image[colour::3] = row[1 + colour * PIXELS : 1 + (colour + 1) * PIXELS]
    return tfrecords.record(tfrecords.example(bytes(image), row[0]))


def write_channel(rows: list[bytes], folder: Path, shards: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("part-*.tfrecords"):  # an earlier run may have made more
        earlier.unlink()
    for shard in range(min(shards, len(rows))):
        (folder / f"part-{shard:05}.tfrecords").write_bytes(b"".join(map(as_record, rows[shard::shards])))
    print(f"{folder}: {len(rows)} images")


def prepare(source: Path, output: Path, shards: int) -> None:
    rows = {name: rows_of(name, batch) for name, batch in read_batches(source).items()}
    training = [row for name in TRAINING_BATCHES for row in rows[name]]
    held_out = max(1, len(training) // 10)
    write_channel(training[:-held_out], output / "train", shards)
    write_channel(training[-held_out:], output / "validation", 1)
    write_channel(rows[TEST_BATCH], output / "test", 1)


def main() -> None:
    args = parse_args()
    try:
        prepare(args.source, args.output, args.shards)
    except (LayoutError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
