"""Finding the values of a job's metrics in what its processes print. Only jobs with metrics import `regex`."""

import time
from collections.abc import Iterator, Mapping

from trainshed.core import metric_patterns
from trainshed.core.events import Output
from trainshed.core.reporter import Reporter
from trainshed.core.text import without_escapes
from trainshed.store.records import MetricPoint

MAX_LINE_LENGTH = 16_384  # of a longer line, the start and the end are searched

# Patterns run in the loop that writes the log and heeds stops, so their processor time is rationed.
_TIME_PER_LINE_S = 30e-6
_TIME_PER_CHARACTER_S = 4e-6
_RESERVE_S = 0.5  # for the lines that need more
_ALL_RESERVES_S = 2.0
_REFILL_S = 5.0  # how long an empty reserve takes to fill


class MetricScanner:
    """Turns the output of a job's ranks into the points of its metrics."""

    def __init__(self, patterns: Mapping[str, str], reporter: Reporter) -> None:
        self._patterns = patterns
        self._metrics: list[_Metric] | None = None  # made at the first output of each attempt
        self._unfinished: dict[tuple[str, int], str] = {}
        self._reporter = reporter

    def feed(self, output: Output) -> list[MetricPoint]:
        """The values in the lines that this output completes. A carriage return ends a line too."""
        if not self._patterns or output.rank is None:
            return []
        source = output.host, output.rank
        text, _, rest = (self._unfinished.get(source, "") + output.text).replace("\r", "\n").rpartition("\n")
        self._unfinished[source] = _shortened(rest)
        if self._metrics is None:
            self._metrics = list(self._usable_metrics())
        text = without_escapes(text).replace("\b", "")  # Keras ends each state of its bar with backspaces
        return [
            MetricPoint(metric.name, value, output.at, *source)
            for metric in self._metrics
            for value in metric.values(text)
        ]

    def finish(self, at: float) -> list[MetricPoint]:
        """End an attempt, and return the values in last lines that were never ended."""
        points = [point for source in list(self._unfinished) for point in self.feed(Output(at, *source, "\n"))]
        self._metrics = None
        return points

    def _usable_metrics(self) -> Iterator["_Metric"]:
        """Compile the patterns, and warn of those that cannot be used."""
        import regex

        reserve_s = min(_RESERVE_S, _ALL_RESERVES_S / len(self._patterns))
        for name, pattern in self._patterns.items():
            # A stored job may be older than a limit.
            fault = metric_patterns.fault(pattern)
            if not fault:
                try:
                    yield _Metric(name, pattern, reserve_s, self._reporter)
                except regex.error as error:
                    fault = f"cannot be compiled: {error}"
            if fault:
                self._reporter.warn(f'Metric "{name}" is not collected, since its pattern {fault}')


class _Metric:
    """One pattern, and the time that it has left.

    Each line brings an allowance by its length, and whatever it takes beyond that comes from a reserve. With the
    reserve empty, quick lines are still searched; once it is overdrawn by its own size, none is until it refills.
    """

    def __init__(self, name: str, pattern: str, reserve_s: float, reporter: Reporter) -> None:
        import regex

        self.name = name
        self._pattern = regex.compile(metric_patterns.for_regex_package(pattern))
        self._required = metric_patterns.required_texts(pattern) or [""]
        self._reserve_s = reserve_s
        self._left_s = reserve_s
        self._refilled_at = time.monotonic()
        self._reporter = reporter
        self._warned_of_text = False
        self._warned_of_time = False

    def values(self, text: str) -> Iterator[float]:
        """The numbers that the pattern finds in whole lines of text."""
        longest = self._required[0]
        if longest not in text:
            return
        self._refill()
        for line in text.split("\n"):
            if longest in line:
                for captured in self._captures(_shortened(line)):
                    try:
                        yield float(captured.strip().rstrip(",;:)]}.%"))
                    except ValueError:
                        self._warn_of_text(captured)

    def _refill(self) -> None:
        """Add to the reserve for the time that has passed."""
        now = time.monotonic()
        self._left_s = min(self._reserve_s, self._left_s + self._reserve_s * (now - self._refilled_at) / _REFILL_S)
        self._refilled_at = now

    def _captures(self, line: str) -> list[str]:
        """The first group that took part in each match, as far as the time allows."""
        last_start = min(map(line.rfind, self._required))  # no match can start after it
        if last_start < 0:
            return []
        if self._left_s < -self._reserve_s:
            self._warn_of_time(line)
            return []
        allowance_s = _TIME_PER_LINE_S + _TIME_PER_CHARACTER_S * len(line)
        began = time.thread_time()
        captures = []
        try:
            # The timeout counts the time of all threads, so the others are kept waiting.
            for match in self._pattern.finditer(line, timeout=allowance_s + max(0, self._left_s), concurrent=False):
                captures.append(next((group for group in match.groups() if group is not None), ""))
                if match.end() > last_start:  # spares `.*loss=(\S+)` its quadratic time on the rest of the line
                    break
        except (TimeoutError, MemoryError):
            allowance_s = 0
            self._warn_of_time(line)
        self._left_s = min(self._reserve_s, self._left_s + allowance_s - (time.thread_time() - began))
        return captures

    def _warn_of_text(self, captured: str) -> None:
        if not self._warned_of_text:
            self._warned_of_text = True
            self._reporter.warn(f'Metric "{self.name}" matched {captured[:40]!r}, which is not a number')

    def _warn_of_time(self, line: str) -> None:
        if not self._warned_of_time:
            self._warned_of_time = True
            self._reporter.warn(
                f'Metric "{self.name}" may lack values: its pattern is too slow on lines such as {line[:40]!r}'
                f" ({len(line):,} characters). Leave out any .* that it does not need, and repeats inside repeats"
            )


def _shortened(line: str) -> str:
    """A line, without its middle if it is longer than the limit."""
    half = MAX_LINE_LENGTH // 2
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[: half - 1]} {line[-half:]}"
