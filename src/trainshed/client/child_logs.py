"""A job's log as a part of its parent's, which is a tuning or a pipeline's execution."""

from msgspec.structs import replace

from trainshed.core.events import LogEntry, Output


def labelled(entry: LogEntry, label: str) -> LogEntry:
    """An entry of a job's log, with the job's label before its host, or before the text of a notice."""
    if isinstance(entry, Output):
        return replace(entry, host=f"{label}/{entry.host}")
    return replace(entry, text=f"{label}: {entry.text}")


def is_from(entry: LogEntry, host: str | None, rank: int | None) -> bool:
    """Whether this host and rank have printed a labelled entry. None stands for any; a notice comes from neither."""
    if not isinstance(entry, Output):
        return host is None and rank is None
    return host in (None, entry.host.partition("/")[2]) and rank in (None, entry.rank)
