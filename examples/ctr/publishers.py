"""A row of Criteo or of Adult, as a label, some numbers and a code for each category."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import NamedTuple

CRITEO_FIELDS, ADULT_FIELDS = 40, 15
ADULT_CATEGORIES = {
    "workclass": (1,),
    "education": (3,),
    "marital status": (5,),
    "occupation": (6,),
    "relationship": (7,),
    "race": (8,),
    "sex": (9,),
    "country": (13,),
    "education x occupation": (3, 6),
    "country x occupation": (13, 6),
}
ADULT_NUMBERS = (0, 10, 11, 12)  # age, capital gain, capital loss, weekly hours
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}(\.00?)?")  # pandas writes 4.0, but 4.000 may be four thousand
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]{1,15}")


class Row(NamedTuple):
    label: int
    numbers: list[float]
    codes: list[int]


def _number(fields: list[str], index: int) -> float:
    if not _WHOLE_NUMBER.fullmatch(fields[index]):
        raise ValueError(f"field {index + 1} should be a whole number, in plain digits, and is {fields[index]!r}")
    return float(fields[index])


def _category(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or "?"


def _code(fields: list[str], index: int) -> int:
    if not _HEXADECIMAL.fullmatch(fields[index]):
        raise ValueError(f"field {index + 1} should be a hexadecimal id, and is {fields[index]!r}")
    return int(fields[index], 16) + 1


def criteo(fields: list[str]) -> Row:
    """A missing count is 0, and a missing id has the code 0."""
    if (label := _number(fields, 0)) not in (0, 1):
        raise ValueError(f"the label should be 0 or 1, and is {fields[0]!r}")
    counts = (_number(fields, index) if fields[index] else 0 for index in range(1, 14))
    return Row(
        int(label),
        [math.log1p(count) if count > -1 else -1 for count in counts],
        [_code(fields, index) if fields[index] else 0 for index in range(14, CRITEO_FIELDS)],
    )


class Adult:
    """Codes are given in the order of first appearance. The last column is the age band, cut at 25 and 65."""

    def __init__(self) -> None:
        self.codes: dict[str, dict[str, int]] = {name: {} for name in ADULT_CATEGORIES}

    def __call__(self, fields: list[str]) -> Row:
        if (label := fields[14].rstrip(".").upper()) not in ("<=50K", ">50K"):
            raise ValueError(f"the label should be <=50K or >50K, and is {fields[14]!r}")
        numbers = [_number(fields, index) for index in ADULT_NUMBERS]
        codes = []
        for name, places in ADULT_CATEGORIES.items():
            known = self.codes[name]
            codes.append(known.setdefault(" x ".join(_category(fields[place]) for place in places), len(known)))
        return Row(int(label == ">50K"), numbers, [*codes, (numbers[0] > 25) + (numbers[0] > 65)])
