"""Helpers that scripts import."""

from __future__ import annotations

import re


def is_version_greater_equal_than(version: str, target: str) -> bool:
    """Compare two versions by their first three numbers."""

    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:3]]

    return numbers(version) >= numbers(target)
