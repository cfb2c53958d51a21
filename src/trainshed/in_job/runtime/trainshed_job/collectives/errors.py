"""The errors of a collective, and the wording of their messages."""

from __future__ import annotations

from typing import Iterable, Mapping

_MOST_RANKS_NAMED = 8


class CollectiveError(RuntimeError):
    """The ranks disagree about an operation, or some never came to it."""


class MismatchError(CollectiveError):
    """The ranks' parts in one operation do not fit together. All of them see it, so they can go on."""


def name_ranks(ranks: Iterable[int]) -> str:
    """The ranks in words, such as "rank 3" or "ranks 0, 1, 2". A long list is cut short."""
    listed = sorted(ranks)
    noun = "rank" if len(listed) == 1 else "ranks"
    text = f"{noun} {', '.join(map(str, listed[:_MOST_RANKS_NAMED]))}"
    if len(listed) > _MOST_RANKS_NAMED:
        text += f" and {len(listed) - _MOST_RANKS_NAMED} more"
    return text


def require_agreement(what: str, values: Mapping[int, object]) -> None:
    """Raise unless all ranks have the same value. The error says which ranks have which, for `what`."""
    holders: dict[object, list[int]] = {}
    for rank, value in values.items():
        holders.setdefault(value, []).append(rank)
    if len(holders) > 1:
        views = "; ".join(f"{value} on {name_ranks(ranks)}" for value, ranks in holders.items())
        raise CollectiveError(f"the ranks disagree on {what}: {views}")
