"""A job's samples on disk, one a line. The file is thinned whenever it reaches its limit, so it never outgrows that."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.core import wire
from trainshed.core.samples import Sample
from trainshed.store.log import append_lines
from trainshed.system.files import atomic_file

_LIMIT_BYTES = 2 << 20
_LEAST_KEPT = 128  # samples of each host, for a job with so many that the limit would leave fewer
_GAP_GROWTH = 1.25


def append(path: Path, sample: Sample, hosts: int) -> None:
    """Add a sample of a job with so many hosts. A file that has reached its limit is thinned to half of that."""
    line = wire.encode(sample)
    size = append_lines(path, line)
    limit = max(_LIMIT_BYTES, _LEAST_KEPT * hosts * len(line))
    if size > limit:
        samples = read(path)
        fitting_count = len(samples) * limit // size
        with atomic_file(path, durable=False) as file:
            file.writelines(map(wire.encode, thinned(samples, fitting_count // 2)))


def read(path: Path) -> list[Sample]:
    """The samples of a file, if there is one. Damaged lines are passed over."""
    try:
        return wire.Decoder[Sample](Sample, skip_damaged=True).feed(path.read_bytes())
    except FileNotFoundError:
        return []


def thinned(samples: Sequence[Sample], count: int) -> list[Sample]:
    """At most `count` samples, spread evenly over time.

    Each host keeps its first and its last of each attempt, while they fit.
    """
    last_samples = {(sample.attempt, sample.host): sample for sample in samples}
    kept = list(samples)
    gap_s = 1.0
    while len(kept) > max(count, 2 * len(last_samples)):
        gap_s *= _GAP_GROWTH
        due_at: dict[tuple[int, str], float] = {}
        kept = []
        for sample in samples:
            key = (sample.attempt, sample.host)
            if sample.at >= due_at.get(key, 0) or sample is last_samples[key]:
                due_at[key] = sample.at + gap_s
                kept.append(sample)
    return kept[-count:] if len(kept) > count else kept
