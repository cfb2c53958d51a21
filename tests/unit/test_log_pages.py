"""The pages of a log, against a plain model that reads all of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.core.events import Notice, Output
from trainshed.core.text import without_escapes
from trainshed.store import log, log_file, log_lines, log_pages, log_selection

PROCESSES = [
    ("algo-1", 0, None),
    ("algo-1", 1, None),
    ("algo-2", 10, None),
    ("algo-2", None, "ps"),
    ("algo-2", None, None),
]
TEXTS = st.lists(st.sampled_from([*'nNÉé数🚀"\\ \n\n\r', "\x1b[1;31m"]), max_size=8).map("".join)
QUERIES = st.text('né数🚀"\\ ', max_size=3)
NEW_ATTEMPT = Notice(0, "#", attempt=2)


@st.composite
def entries(draw):
    """Entries of several processes, whose texts are cut anywhere, even inside a colour code."""
    drawn = []
    for _ in range(draw(st.integers(0, 15))):
        host, rank, role = draw(st.sampled_from(PROCESSES))
        text = draw(TEXTS)
        cut = draw(st.integers(0, len(text)))
        drawn += [Output(0, host, rank, piece, role) for piece in (text[:cut], text[cut:]) if piece]
        if draw(st.integers(0, 15)) == 15:
            drawn.append(NEW_ATTEMPT)
    return drawn


def source_of(output):
    process = output.role or output.rank
    return output.host if process is None else f"{output.host}:{process}"


def modelled(entries, query, host=None):
    """Each line's source and text, in the order of the lines' last writes."""
    lines = []
    unfinished = {}
    for index, entry in enumerate([*entries, NEW_ATTEMPT]):
        if isinstance(entry, Notice):
            lines += [(*rest, True) for rest in unfinished.values()]
            unfinished = {}
        elif host in (None, entry.host):
            source = source_of(entry)
            start = unfinished[source][2] if source in unfinished else ""
            *finished, rest = (start + entry.text).split("\n")
            lines += [(index, source, text, False) for text in finished]
            unfinished[source] = (index, source, rest)
    shown = []
    for _, source, written, is_open in sorted(lines, key=lambda line: line[0]):
        text = without_escapes(written).rstrip("\r").rpartition("\r")[2]
        if query in text.lower() and (text or not is_open):
            shown.append((source, text))
    return shown


def paged(path, *, forwards=False, **selection):
    """The lines of all pages."""
    lines = []
    edge = {"after": 0} if forwards else {}
    while True:
        page = log_pages.page(path, count=3, **edge, **selection)
        if page.start == page.end:
            return lines
        lines = [*lines, *page.lines] if forwards else [*page.lines, *lines]
        edge = {"after": page.end} if forwards else {"before": page.start}


def of_processes(lines):
    return [(line.source, line.text) for line in lines if line.source]


@pytest.fixture
def written(tmp_path):
    """Writes a log of entries, in which a text stands for one of rank 0, and returns its path."""

    def write(*items):
        path = tmp_path / "log.jsonl"
        path.unlink(missing_ok=True)
        log.append(path, [Output(0, "algo-1", 0, item) if isinstance(item, str) else item for item in items])
        return path

    return write


@given(entries(), QUERIES, st.sampled_from([None, "algo-2"]), st.booleans(), st.sampled_from([0, 100]))
def test_each_line_is_found_once_however_it_was_cut(written, entries, query, host, forwards, many):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_pages, "_BLOCK_BYTES", 300)
        patch.setattr(log_pages, "_MAX_PAGE_BYTES", 600)
        patch.setattr(log_selection, "_MANY_ENTRIES", many)
        lines = paged(written(*entries), forwards=forwards, query=query, host=host)
    assert of_processes(lines) == modelled(entries, query, host)


@given(entries(), QUERIES)
def test_a_reader_who_follows_each_write_ends_with_the_same_lines(written, entries, query):
    path = written()
    lines = []
    end = 0
    for entry in entries:
        log.append(path, [entry])
        page = log_pages.page(path, after=end, query=query)
        lines = [line for line in lines if not (line.is_open and line.offset in page.outdated)] + page.lines
        end = page.end
    assert of_processes(lines) == modelled(entries, query)


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        (["\b\b\r\x1b[1m1/2\x1b[0m ━", "\b\b\b\b\b\r\x1b[1m2/2\x1b[0m ━━", "\n"], ["2/2 ━━"]),
        (["1%\r", "2%\r", "\n"], ["2%"]),
        (["50%", "\r\x1b", "[0m"], ["50%"]),
        (["done:  0%", "\b\b\b50%", "\b\b\b99%\n"], ["done: 99%"]),
        (["\router 0\n", "\rinner 1\x1b[A", "\r\n", "\rinner 2\x1b[A\n"], ["outer 0", "inner 2"]),
        (
            ["\rinner 1\x1b[A\x1b[A", "\n\n", "\rinner 2\x1b[A\x1b[A\n\n\rinner 3\x1b[A\x1b[A", "\router 1\n"],
            ["outer 1"],
        ),
    ],
    ids=["Keras", "a return at the end", "a cut colour code", "backspaces", "tqdm within tqdm", "tqdm two rows down"],
)
def test_a_progress_bar_is_one_line(written, writes, expected):
    path = written(*writes)
    assert [line.text for line in paged(path)] == expected
    assert [line.text for line in paged(path, query=expected[-1])] == expected[-1:]


def test_a_long_line_shows_its_start_or_its_match(written, monkeypatch):
    path = written("a" * 5000, "b" * 5000 + "nee", "dle" + "c" * 5000, "\n")
    assert [line.text for line in paged(path)] == ["a" * 4000 + "… (15,006 characters)"]
    assert [line.text for line in paged(path, query="needle")] == [
        f"…{'b' * 200}needle{'c' * 3794}… (15,006 characters)"
    ]
    monkeypatch.setattr(log_lines, "MAX_LINE_LENGTH", 6000)
    assert [line.text for line in paged(path)] == ["…" + "b" * 3999 + "… (over 6,000 characters)"]


@pytest.mark.parametrize("query", ["", "x", "absent"])
def test_a_line_ten_times_as_long_is_read_about_ten_times_as_much(written, monkeypatch, query):
    decoded = []
    decode = log_file.LogFile.entry
    monkeypatch.setattr(log_file.LogFile, "entry", lambda self, span: decoded.append(span) or decode(self, span))
    counts = []
    for pieces in (20, 200):
        decoded.clear()
        log_pages.page(written(*["x" * 5000] * pieces), query=query)
        counts.append(len(decoded))
    assert counts[1] <= 12 * counts[0]


def test_writes_too_far_apart_are_two_lines_and_neither_is_lost(written, monkeypatch):
    monkeypatch.setattr(log_file, "_MAX_GAP_BYTES", 1000)
    monkeypatch.setattr(log_pages, "_BLOCK_BYTES", 300)
    path = written("Loading", *[Output(0, "algo-1", 1, "other\n")] * 30, " done\n")
    for forwards in (False, True):
        assert [line.text for line in paged(path, forwards=forwards, rank=0)] == ["Loading", " done"]


def test_damage_is_named_and_a_message_shows_no_password(written):
    path = written(Notice(1, "Fetching https://me:hunter2@example.org/a"), Notice(1, "half", progress=0.5))
    with path.open("a") as file:
        file.write('{"type":"Output","at":0,"ho')
    log.append(path, [Output(2, "algo-1", 0, "after\n")])
    message, damage, after = paged(path)
    assert "example.org" in message.text
    assert "hunter2" not in message.text
    assert ("is damaged here" in damage.text, damage.is_warning, after.text) == (True, True, "after")
