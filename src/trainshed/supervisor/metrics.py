"""Finding the values of a job's metrics in what its processes print."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from trainshed.parts.store.records import MetricPoint
from trainshed.vocabulary.events import Output
from trainshed.vocabulary.text import without_escapes

MAX_LINE_LENGTH = 16_384  # of a longer line, the start and the end are searched


class MetricScanner:
    def __init__(self, patterns: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._patterns = [(name, re.compile(text), _required_text(text)) for name, text in patterns.items()]
        self._unfinished: dict[tuple[str, int], str] = {}
        self._warn = warn
        self._warned: set[str] = set()

    def feed(self, output: Output) -> list[MetricPoint]:
        """The values in the lines that this output completes. A carriage return ends a line too."""
        if not self._patterns or output.rank is None:
            return []
        source = output.host, output.rank
        text, _, rest = (self._unfinished.get(source, "") + output.text).replace("\r", "\n").rpartition("\n")
        self._unfinished[source] = _shortened(rest)
        return [MetricPoint(*found, output.at, *source) for found in self._scan(text)]

    def finish(self, at: float) -> list[MetricPoint]:
        """The values in last lines that were never ended."""
        return [point for source in list(self._unfinished) for point in self.feed(Output(at, *source, "\n"))]

    def _scan(self, text: str) -> Iterator[tuple[str, float]]:
        text = without_escapes(text)
        for name, pattern, required in self._patterns:
            lines = (line for line in text.split("\n") if required in line) if required in text else ()
            for match in (match for line in lines for match in pattern.finditer(_shortened(line))):
                captured = next((group for group in match.groups() if group is not None), "")
                try:
                    yield name, float(captured.strip().rstrip(",;:)]}.%"))
                except ValueError:
                    if name not in self._warned:
                        self._warned.add(name)
                        self._warn(f'Metric "{name}" matched {captured[:40]!r}, which is not a number')


def _shortened(line: str) -> str:
    half = MAX_LINE_LENGTH // 2
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[: half - 1]} {line[-half:]}"


def _required_text(pattern: str) -> str:
    """Text that every match must hold. It spares a pattern like `.*loss=(.*)` its quadratic time on other lines."""
    with suppress(AttributeError):  # the parser is private, and without it matching is only slower
        parsed = re._parser.parse(pattern)  # type: ignore[attr-defined]
        if not parsed.state.flags & re.IGNORECASE:
            letters = "".join(chr(value) if str(kind) == "LITERAL" else "\n" for kind, value in parsed)
            return max(letters.split("\n"), key=len)
    return ""
