"""What people want to know of a job, as labelled rows. The terminal and the notebook each lay them out."""

import time
from collections.abc import Mapping

from trainshed.parts.store.records import JobRecord
from trainshed.vocabulary.text import duration_text, some_of

Rows = list[tuple[str, str]]

_PAST_SHOWN = 5


def duration(record: JobRecord) -> str:
    return duration_text((record.ended_at or time.time()) - record.created_at)


def result_rows(record: JobRecord, metrics: Mapping[str, float]) -> Rows:
    facts = record.facts
    rows = []
    if facts.failures:
        cause, *aftermath = facts.failures
        details = "" if cause.last_lines == cause.message else cause.last_lines
        rows += [("Cause", cause.headline), ("", details), ("Hint", cause.hint or "")]
        rows.append(("Then", some_of([failure.headline for failure in aftermath], 3, "\n")))
    causes = (past.failures[0].headline if past.failures else past.phase.value for past in facts.past_attempts)
    rows.append(("Before", "\n".join([f"attempt {n}: {cause}" for n, cause in enumerate(causes, 1)][-_PAST_SHOWN:])))
    width = max(map(len, metrics), default=0)
    rows.append(("Metrics", "\n".join(f"{name:{width}}  {value:.6g}" for name, value in metrics.items())))
    if facts.model:
        rows.append(
            ("Model", (facts.model_uri or facts.model) + ("" if facts.model_files else " (empty: nothing was saved)"))
        )
    rows.append(("Output", facts.output_uri or facts.output or ""))
    return [row for row in rows if row[1]]


def as_html(record: JobRecord, metrics: Mapping[str, float]) -> str:
    from html import escape

    rows = [("Job", record.name), ("Status", f"{record.phase}, {duration(record)}"), *result_rows(record, metrics)]
    style = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
    cells = (f"<tr><th {style}>{escape(label)}</th><td {style}>{escape(text)}</td></tr>" for label, text in rows)
    return f"<table>{''.join(cells)}</table>"
