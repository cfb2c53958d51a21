"""The progress of a pull, on one line."""

import threading
from contextlib import ExitStack
from typing import Self

from trainshed.core.events import Notice
from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line
from trainshed.images.manifests import Layer
from trainshed.storage.transfers.meter import Meter


class PullProgress:
    """Layers are fetched and unpacked side by side. This shows the fetching until it is over, and then the rest."""

    def __init__(self, name: str, missing: list[Layer], reporter: Reporter) -> None:
        size = sum(layer.size for layer in missing)
        self.fetching = Meter(f"Pulling {one_line(name)}", size, reporter)
        self.unpacking = Meter(f"Unpacking {one_line(name)}", size, Reporter(self._report_unpacking))
        self._reporter = reporter
        self._unfetched = {layer.diff_id for layer in missing}
        self._while_fetching = ExitStack()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._while_fetching.enter_context(self.fetching)
        self.unpacking.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._while_fetching.close()
        self.unpacking.__exit__()

    def has_fetched(self, layer: Layer) -> None:
        """Note that a layer needs no more fetching."""
        with self._lock:
            if self._unfetched == {layer.diff_id}:
                self._while_fetching.close()
            self._unfetched.discard(layer.diff_id)

    def _report_unpacking(self, notice: Notice) -> None:
        if not self._unfetched:
            self._reporter.report(notice)
