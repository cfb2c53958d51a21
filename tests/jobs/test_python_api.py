"""The Python API, as a notebook uses it."""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import trainshed
from trainshed import Status

from support.shed import archived, until


def test_run_streams_the_log_inside_an_event_loop(here, capsys):
    script = here.script("print('loss=2\\nloss=1'); (model / 'w').write_text(env['SM_HP_LAYERS'])")

    async def cell():
        return trainshed.run(script, hyperparameters={"layers": (8, 4)}, metrics={"loss": r"loss=(\S+)"})

    job = asyncio.run(cell()).check()
    assert capsys.readouterr().out == job.logs(rank=0) == "[algo-1:0] loss=2\n[algo-1:0] loss=1\n"
    assert (job.status, job.final_metrics) == ("Completed", {"loss": 1})
    assert [point.value for point in job.metrics()["loss"]] == [2, 1]
    assert archived(job.model_path) == {"w": "[8,4]"}
    assert job.describe() == here.show(job.name)


def test_submit_wait_stop_and_remove(here):
    job = trainshed.submit(here.script("print('up'); time.sleep(600)"), name="long")
    until(lambda: "] up" in job.logs(), "the script is up")
    with pytest.raises(TimeoutError, match="still Training"):
        job.wait(timeout=0.05)
    with pytest.raises(trainshed.InputError, match="still running"):
        job.remove()
    trainshed.get_job("long").stop()
    assert job.wait() is Status.STOPPED
    job.remove()
    with pytest.raises(trainshed.JobNotFoundError):
        trainshed.get_job("long")


def test_threads_can_submit_at_once(here):
    script = here.script("")
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda _: trainshed.submit(script).check(), range(6)))
    assert len({job.name for job in jobs}) == len(trainshed.list_jobs(status="Completed")) == 6


def test_a_failure_can_be_raised_and_is_shown_as_text(here):
    job = trainshed.run(here.script("raise ValueError('<script>')"))
    with pytest.raises(trainshed.JobFailedError, match="ValueError: <script>"):
        job.check()
    assert (job.failure.host, job.failure.rank, job.failure.exit_code) == ("algo-1", 0, 1)
    assert "&lt;script&gt;" in job._repr_html_()
    assert "<script>" not in job._repr_html_()


def test_interrupting_a_cell_stops_its_job_and_the_users_modules_do_not_shadow_ours(shed):
    shed.script("print('up'); time.sleep(600)")
    cell = "from trainshed import run; open('selectors.py', 'w').write('1/0'); run('code/train.py', name='job')"
    as_a_kernel_does = "import signal; signal.signal(2, signal.default_int_handler)"  # under `&`, it comes ignored
    kernel = shed.popen("-c", f"{as_a_kernel_does}; {cell}", program=sys.executable)
    assert kernel.stdout.readline().endswith("up\n")
    kernel.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in kernel.communicate()[1]
    assert shed.show()["TrainingJobStatus"] == "Stopped"


def test_every_public_name_exists():
    assert all(getattr(trainshed, name).__name__ == name for name in trainshed.__all__)
