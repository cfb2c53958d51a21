"""How code that takes a while tells the user what it is doing."""

import time
from collections.abc import Callable

from trainshed.core.events import Notice


class Reporter:
    """Makes notices, and hands them to whatever shows or keeps them: a terminal, a job's log or a supervisor."""

    def __init__(self, report: Callable[[Notice], None]) -> None:
        self.report = report

    @classmethod
    def of_texts(cls, show: Callable[[str], None]) -> "Reporter":
        """A reporter for a function that takes plain text, and so shows warnings like anything else."""
        return cls(lambda notice: show(notice.text))

    def say(self, text: str) -> None:
        self.report(Notice(time.time(), text))

    def warn(self, text: str) -> None:
        self.report(Notice(time.time(), text, warning=True))


SILENT = Reporter(lambda _: None)
