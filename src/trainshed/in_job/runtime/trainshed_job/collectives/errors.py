"""What goes wrong between ranks."""

from __future__ import annotations

from typing import Iterable, Mapping


class CollectiveError(RuntimeError):
    """The ranks disagree about an operation, or some never came to it."""


def name_ranks(ranks: Iterable[int]) -> str:
    listed = sorted(ranks)
    more = f" and {len(listed) - 8} more" if len(listed) > 8 else ""
    return f"rank{'s' * (len(listed) != 1)} {', '.join(map(str, listed[:8]))}{more}"


def require_agreement(what: str, values: Mapping[int, object]) -> None:
    """`values` has each rank's view of one thing."""
    holders: dict[object, list[int]] = {}
    for rank, value in values.items():
        holders.setdefault(value, []).append(rank)
    if len(holders) > 1:
        views = "; ".join(f"{value} on {name_ranks(ranks)}" for value, ranks in holders.items())
        raise CollectiveError(f"the ranks disagree on {what}: {views}")
