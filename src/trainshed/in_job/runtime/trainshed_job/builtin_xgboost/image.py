"""Which of SageMaker's XGBoost images the algorithm behaves as."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import xgboost

from trainshed_job.builtin_xgboost.errors import UserError

TAG_VARIABLE = "TRAINSHED_XGBOOST_IMAGE"

RELEASE = tuple(int(number) for number in re.findall(r"[0-9]+", xgboost.__version__)[:2])  # of the installed XGBoost

_LAST_EDITION = 99


class Image(NamedTuple):
    """An image: 1.2-2 has XGBoost 1.2, and is its second edition."""

    release: tuple[int, ...]
    edition: int

    @property
    def is_first(self) -> bool:
        """Whether it is `xgboost:1`, whose source is not public."""
        return self.release < (0, 90)

    @property
    def pickles_model(self) -> bool:
        """Whether its model is a pickled Booster. Such a model keeps the rounds after its best one."""
        return self.release < (1, 3)

    @property
    def stops_early_on_any_metric(self) -> bool:
        """Whether early stopping acts without validation data, and without a named metric."""
        return self.release < (1, 3)

    @property
    def answers_on_one_line(self) -> bool:
        """Whether it answers with one line of values, whatever type was asked for."""
        return (self.release, self.edition) < ((1, 2), 2)

    @property
    def reads_pipes(self) -> bool:
        return self.release < (3, 0)

    @property
    def shifts_libsvm_indexes(self) -> bool:
        """Whether it takes a libsvm request with no index 0 to count from 1."""
        return self.release >= (3, 0)


def current() -> Image:
    """The image that the process's variables name."""
    tag = os.environ.get(TAG_VARIABLE, "auto")
    if tag == "auto":
        return Image(RELEASE, _LAST_EDITION)
    if tag == "1":
        return Image((0, 0), 1)
    numbers = re.fullmatch(r"([0-9]+)\.([0-9]+)-([0-9]+)", tag)
    if not numbers:
        raise UserError(f'{TAG_VARIABLE} must be an image\'s tag, such as "1.7-1", or "auto", and not {tag!r}.')
    major, minor, edition = map(int, numbers.groups())
    return Image((major, minor), edition)
