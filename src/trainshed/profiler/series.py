"""A job's samples on disk, one a line. The file is thinned whenever it reaches its limit, so it never outgrows that."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.core import wire
from trainshed.core.samples import Sample
from trainshed.store.log import append_lines
from trainshed.system.files import atomic_file

_LIMIT_BYTES = 2 << 20
_LEAST_KEPT = 128  # samples of each host, for a job with so many that the limit would leave fewer


def append(path: Path, sample: Sample, hosts: int) -> None:
    line = wire.encode(sample)
    size = append_lines(path, line)
    if size > (limit := max(_LIMIT_BYTES, _LEAST_KEPT * hosts * len(line))):
        samples = read(path)
        with atomic_file(path, durable=False) as file:
            file.writelines(map(wire.encode, thinned(samples, len(samples) * limit // size // 2)))


def read(path: Path) -> list[Sample]:
    try:
        return wire.Decoder[Sample](Sample, skip_damaged=True).feed(path.read_bytes())
    except FileNotFoundError:
        return []


def thinned(samples: Sequence[Sample], count: int) -> list[Sample]:
    """At most so many, spread evenly over time. Each host keeps its first and last of each attempt, while they fit."""
    kept, gap_s = list(samples), 1.0
    last = {(sample.attempt, sample.host): sample for sample in samples}
    while len(kept) > max(count, 2 * len(last)):
        gap_s *= 1.25
        due: dict[tuple[int, str], float] = {}
        kept = []
        for sample in samples:
            if sample.at >= due.get(key := (sample.attempt, sample.host), 0) or sample is last[key]:
                due[key] = sample.at + gap_s
                kept.append(sample)
    return kept[-count:] if len(kept) > count else kept
