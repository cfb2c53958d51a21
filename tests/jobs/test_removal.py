"""`rm` and `gc` remove only the run of a job that they have seen."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import trainshed
from trainshed.client.disk_usage import disk_items
from trainshed.store.database import open_store
from trainshed.supervisor.runs import removal, start
from trainshed.system.locks import is_locked

from support.shed import until

SAVING = "(model / 'm').write_text(env['TRAINSHED_ATTEMPT'])"


@pytest.mark.parametrize("force", [False, True])
def test_rm_that_meets_a_starting_resume_keeps_its_result(here, force):
    here.run(SAVING)
    job = trainshed.get_job("job")
    job.wait()
    seen = job.record
    os.mkfifo(job.paths.reserve)  # holds `resume` between its taking the lock and its first change
    resumer = here.popen("resume", "job")
    until(lambda: is_locked(job.paths.lock), "resume has the lock")
    with ThreadPoolExecutor() as pool:
        removing = pool.submit(removal.remove, seen, here.home, force=force)
        threading.Timer(0.2, job.paths.reserve.read_bytes).start()
        with pytest.raises(trainshed.InputError, match="started again"):
            removing.result()
    resumer.communicate()
    assert (resumer.returncode, here.model()) == (0, {"m": "2"})


def test_gc_keeps_a_job_that_was_resumed_after_it_had_looked(here, monkeypatch):
    here.run(SAVING)
    monkeypatch.setenv("TRAINSHED_CACHE", str(here.root / "empty-cache"))  # gc would measure the shared one
    (item,) = (item for item in disk_items() if item.kind == "Jobs")
    here.cli("resume", "job")
    assert not item.remove()
    assert here.model() == {"m": "2"}


def test_resume_that_comes_second_leaves_the_name_free(here):
    here.run(SAVING)
    seen = trainshed.get_job("job").record
    here.cli("rm", "job")
    with pytest.raises(trainshed.JobNotFoundError), open_store(here.home) as store:
        start.take_lock(seen, store, here.home)
    assert not list(here.home.glob("jobs/*"))
