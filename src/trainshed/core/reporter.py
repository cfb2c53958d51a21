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
        """A reporter for a function that takes plain text. It gets warnings like anything else, and no progress."""

        def report(notice: Notice) -> None:
            if notice.progress is None:
                show(notice.text)

        return cls(report)

    def say(self, text: str) -> None:
        self.report(Notice(time.time(), text))

    def warn(self, text: str) -> None:
        self.report(Notice(time.time(), text, warning=True))


SILENT = Reporter(lambda _: None)
