"""The log in the web page."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.core.events import Output
from trainshed.store import log, log_pages


@given(st.lists(st.text('aAÉé"\\ ', max_size=400), max_size=30), st.text('aé"\\ ', max_size=2), st.booleans())
def test_paging_through_a_log_gives_each_matching_line_once(tmp_path_factory, texts, query, forwards):
    path = tmp_path_factory.mktemp("log") / "log.jsonl"
    log.append(path, [Output(0, "algo-1", 0, f"{text}\n") for text in texts])
    with path.open("a") as file:
        file.write('{"type": "Output", "at": 0, "ho')
    seen, edge = [], {"after": 0} if forwards else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_pages, "_BLOCK_BYTES", 256)
        while (page := log_pages.page(path, query=query, count=4, **edge)).start < page.end:
            seen = [*seen, *page.lines] if forwards else [*page.lines, *seen]
            edge = {"after": page.end} if forwards else {"before": page.start}
    assert [line.text for line in seen] == [text for text in texts if query in text.lower()]
