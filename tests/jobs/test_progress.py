"""Slow work shows one line of progress on a terminal, and leaves no trace anywhere."""

import io
import os
import shutil
import signal
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from trainshed.core.events import FINISHED, UNMEASURED, Notice
from trainshed.core.reporter import Reporter
from trainshed.storage.archives import write_archive
from trainshed.storage.members import Member
from trainshed.storage.transfers import meter
from trainshed.store.progress import ProgressReader, ProgressWriter

from support.screen import on_screen
from support.shed import repeated_in, train, until
from support.wheels import with_wheels

BAR = "[━─]{12}"
PROJECT_WITH_ITS_OWN_BACKEND = """
    project = { name = "slow", version = "1.0" }
    build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
"""


@pytest.fixture
def hold(proxy):
    """A function that has S3 hold back its answers to a method on a key, until the event that it returns is set."""
    gates = {}

    def meddle(request, status, body):
        method, path, _ = request
        gate = gates.get((method, path.rpartition("/")[2]))
        if gate:
            gate.wait()
        return status, body

    proxy.meddle = meddle
    yield lambda method, key: gates.setdefault((method, key), threading.Event())
    for gate in gates.values():
        gate.set()


def has_progress(text):
    return any(sign in text for sign in ("━", "─", "\x1b", "\r", " of 2.0 kB", "Uploading model", ": finished"))


@repeated_in("full")
def test_a_download_and_an_upload_show_on_a_terminal_and_nowhere_else(any_shed, bucket, hold):
    shed = any_shed
    bucket.put({"data/quick": b"x" * 1000, "data/slow": b"y" * 1000})
    download, upload = hold("GET", "slow"), hold("PUT", "model.tar.gz")
    script = shed.script("(model / 'weights').write_text('1'); print('unfinished line', end='')")
    flags = ["--name", "job", *train(f"{bucket.uri}/data"), "--output", bucket.uri]
    with on_screen(shed, "run", script, *flags) as screen:
        screen.wait_for_last_line(r'━{6}─{6} Downloading channel "train": 1.0 kB of 2.0 kB, \d+ B/s, .* left')
        with shed.popen("logs", "job", "--follow") as piped:
            download.set()
            screen.wait_for_last_line(f"{BAR} Uploading model.tar.gz: .*")
            upload.set()
            followed = "".join(piped.communicate())
        left = screen.final_text()
    for text in (left, followed):
        assert "\n[algo-1:0] unfinished line\ntrainshed: Uploaded model.tar.gz" in text
        assert 'trainshed: Channel "train": 2 files downloaded, 2.0 kB in' in text
        assert not has_progress(text)
    folder = shed.home / "jobs/job"
    assert not has_progress((folder / "log.jsonl").read_text())
    assert not list(folder.glob("progress*"))


def test_the_code_from_s3_shows_before_the_job_and_a_narrow_terminal_keeps_the_figures(shed, bucket, hold):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(shed.script(""), "train.py")
    name = "a-source-archive-with-a-long-name.tar.gz"
    bucket.put({name: archive.getvalue()})
    download = hold("GET", name)
    shed.write("job.toml", f'entry_point = "train.py"\nsource_dir = "{bucket.uri}/{name}"')
    with on_screen(shed, "run", "job.toml", "--name", "job", columns=60) as screen:
        assert len(screen.wait_for_last_line(rf"{BAR} Downloading a-.*…: 0 B of \d+ B, [\d.]+ s")) < 60
        download.set()
        assert screen.final_text().startswith("trainshed: Started job\nCompleted")


def test_checkpoints_and_a_model_to_serve_count_their_bytes(shed, bucket, hold):
    bucket.put({"saved/weights.bin": bytes(2000), "model.tar.gz": b"no archive"})
    checkpoint, model = hold("GET", "weights.bin"), hold("GET", "model.tar.gz")
    with (
        on_screen(shed, "run", shed.script(""), "--checkpoints", f"{bucket.uri}/saved") as training,
        on_screen(shed, "serve", f"{bucket.uri}/model.tar.gz", "--port", "0") as serving,
    ):
        training.wait_for_last_line(f"{BAR} Downloading the checkpoints: 0 B of 2.0 kB, .*")
        serving.wait_for_last_line(f"{BAR} Downloading model.tar.gz: 0 B of 10 B, .*")
        checkpoint.set()
        model.set()
        assert not has_progress(training.final_text())
        assert not has_progress(serving.final_text(expect=2))


def test_a_tuning_shows_the_progress_of_its_trial(shed, bucket, hold):
    bucket.put({"data/rows": bytes(2000)})
    download = hold("GET", "rows")
    shed.script("print('loss=1')")
    job_file = """
        entry_point = "train.py"
        metrics = { loss = 'loss=(.+)' }
        tuning = { objective = "loss", goal = "minimize", trials = 1, ranges = { rate = { min = 0.1, max = 1.0 } } }
    """
    with on_screen(shed, "tune", shed.write("code/job.toml", job_file), *train(f"{bucket.uri}/data")) as screen:
        screen.wait_for_last_line(f'{BAR} 001: Downloading channel "train": 0 B of 2.0 kB, .*')
        download.set()
        assert not has_progress(screen.final_text())


def test_a_build_shows_its_step_and_ctrl_c_leaves_no_bar_behind(shed):
    shed.write("slow-1.0/pyproject.toml", PROJECT_WITH_ITS_OWN_BACKEND)
    shed.write("slow-1.0/backend.py", "import signal; signal.pause()")
    shutil.make_archive(with_wheels(shed) / "slow-1.0", "gztar", shed.work, "slow-1.0")
    with on_screen(shed, "run", shed.script(""), "--with", "slow") as screen:
        screen.wait_for_last_line(rf"{BAR} Building the environment: installing packages, [\d.]+ s")
        screen.process.send_signal(signal.SIGINT)
        left = screen.final_text(expect=130)
    assert "Stopping the job" in left
    assert not has_progress(left)


def test_an_archive_counts_the_bytes_that_it_has_read(tmp_path, monkeypatch):
    monkeypatch.setattr(meter, "SHOWN_AFTER_S", 0)
    (tmp_path / "quick").write_bytes(bytes(1000))
    os.mkfifo(tmp_path / "slow")
    status = (tmp_path / "quick").stat()
    members = [Member(name=name, path=str(tmp_path / name), status=status, host="algo-1") for name in ("quick", "slow")]
    notices = []
    with ThreadPoolExecutor() as pool:
        pool.submit(write_archive, members, tmp_path / "model.tar.gz", reporter=Reporter(notices.append))
        try:
            until(lambda: notices and notices[-1].progress == 0.5, "half of the archive is reported")
            assert notices[-1].text.startswith("Writing model.tar.gz: 1.0 kB of 2.0 kB")
        finally:
            (tmp_path / "slow").write_bytes(bytes(1000))
    assert notices[-1].progress == FINISHED


def test_quick_work_reports_nothing_and_slow_work_reports_its_end_even_if_it_fails(monkeypatch):
    notices = []
    monkeypatch.setattr(meter, "SHOWN_AFTER_S", 600)
    with meter.Meter("Quick", 10, Reporter(notices.append)) as quick:
        quick.add(5)
    assert notices == []

    monkeypatch.setattr(meter, "SHOWN_AFTER_S", 0)
    with pytest.raises(ZeroDivisionError), meter.Meter("Slow", 0, Reporter(notices.append)):
        _ = until(lambda: len(notices), "the meter has reported") / 0
    assert (notices[0].progress, notices[-1].progress) == (UNMEASURED, FINISHED)


def test_of_several_activities_the_oldest_that_counts_bytes_is_shown(tmp_path):
    writer, reader = ProgressWriter(tmp_path), ProgressReader(tmp_path)

    def shown_after(activity, progress):
        writer.update(Notice(0, activity, progress=progress, activity=activity))
        news = reader.news()
        return news and (news.text, news.progress)

    assert shown_after("build", UNMEASURED) == ("build", UNMEASURED)
    assert shown_after("first", 0.1) == ("first", 0.1)
    assert shown_after("second", 0.9) is None
    assert shown_after("first", FINISHED) == ("second", 0.9)
    writer.clear()
    assert reader.news().progress == FINISHED
