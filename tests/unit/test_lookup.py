"""What a name, `last` or a part of a name stands for. The runs here are only rows, and nothing is started."""

import pytest

from trainshed import InputError, JobNotFoundError, Tuning, find
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store
from trainshed.store.runs import NewRun
from trainshed.tuning.lookup import completions, short_endings

MORNING = "train-2026-01-31-09-30-00-123"
NOON = "train-2026-01-31-12-00-07-123"


@pytest.fixture
def add(tmp_path, monkeypatch):
    """A function that records a run in an empty home, and returns its id."""
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))

    def add(name, kind=Kind.TRAINING, parent=None):
        with open_store(tmp_path) as store:
            return store.runs.add(NewRun(kind, name, None, parent=parent))

    return add


def meant(name, **options):
    found = find(name, **options)
    return f"tuning:{found.name}" if isinstance(found, Tuning) else found.name


def test_the_very_name_comes_first_then_last_then_a_start_then_an_end(add):
    with pytest.raises(JobNotFoundError, match="there is none yet"):
        find("last")
    for name in ("base", "base-2", "old-wide", "wide-net", "lasting", MORNING, NOON):
        add(name)
    expected = {"BASE": "base", "base-": "base-2", "last": NOON, "wide": "wide-net", "2": "base-2", "00-123": MORNING}
    assert {name: meant(name) for name in expected} == expected
    add("last")
    add("newer")
    assert meant("last") == "last"


def test_a_part_that_fits_several_names_or_none_is_refused(add):
    add(MORNING)
    for name in ("", "%", "t_ain", "23", "\\", "\0", "träin", "\udcff", "x" * 100_000, "job:"):
        with pytest.raises(JobNotFoundError, match="No job is named"):
            find(name)
    add(NOON)
    for name in ("train", "123"):
        with pytest.raises(InputError, match=f"fits 2 names. Give more of one:\n  {NOON}\n  {MORNING}"):
            find(name)


def test_without_prefixes_only_a_whole_name_or_last_will_do(add):
    add(MORNING)
    assert meant(MORNING, prefix=False) == meant("last", prefix=False) == MORNING
    for name in ("train", "123"):
        with pytest.raises(JobNotFoundError, match=f"will not do here. It fits:\n  {MORNING}"):
            find(name, prefix=False)


def test_a_tuning_is_not_hidden_by_its_trials(add):
    add("first")
    tuning = add("search", Kind.TUNING)
    for name in ("search-001", "search-002"):
        add(name, parent=tuning)
    assert meant("last") == meant("sea") == "tuning:search"
    assert (meant("002"), meant("job:last")) == ("search-002", "first")
    assert [job.name for job in find("search").jobs()] == ["search-001", "search-002"]


def test_a_job_and_a_tuning_of_one_name_are_told_apart(add):
    add("twin")
    add("twin", Kind.TUNING)
    said = []
    assert meant("twin", reporter=Reporter.of_texts(said.append)) == meant("job:twin") == "twin"
    assert "write tuning:twin" in said[0]
    assert meant("tuning:twin") == meant("tuning:tw") == meant("last") == "tuning:twin"
    with pytest.raises(InputError, match="tuning:twin\n  twin"):
        find("tw")


def test_the_ending_that_list_offers_stands_for_its_name(add, tmp_path):
    names = [MORNING, NOON, "00-123-wide", "old-last", "a-b", "a--b", "plain", "Deep-Net"]
    for name in names:
        add(name)
    with open_store(tmp_path) as store:
        endings = short_endings(names, store)
    assert endings == {MORNING: "30-00-123", NOON: "07-123", "00-123-wide": "wide", "Deep-Net": "Net"}
    assert {meant(ending): ending for ending in endings.values()} == endings


def test_the_shell_is_offered_last_and_tunings_and_then_their_trials(add):
    add("large")
    add("search-001", parent=add("search", Kind.TUNING))
    assert completions("") == ["last", "search", "large"]
    assert completions("la") == ["last", "large"]
    assert completions("search-") == ["search-001"]
    assert completions("tuning:s") == ["tuning:search"]
