"""`trainshed tensorboard`, with the real TensorBoard."""

import json
import signal
import sys
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from support.shed import until

LOGGING = """
    from tensorboard.summary import Writer
    places = [output.with_name("tensorboard") / "train", model / "logs", output / "logs"]
    writers = [Writer(str(place)) for place in places]
    def log(step):
        for writer in writers:
            writer.add_scalar("loss", 1 / step, step)
            writer.flush()
    log(1)
    print("up")
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
    log(2)
"""
RUNS = ["job/model/logs", "job/output/data/logs", "job/train"]


def read(address):
    with build_opener(ProxyHandler({})).open(address) as response:
        return json.load(response)


def steps_by_run(address):
    runs = read(f"{address}data/plugin/scalars/tags")
    scalars = {run: read(f"{address}data/plugin/scalars/scalars?tag=loss&run={run}") for run in runs}
    return {run: [step for _, step, _ in points] for run, points in scalars.items()}


@pytest.mark.index
def test_tensorboard_follows_a_job_past_its_end_and_answers_only_at_its_secret_address(shed):
    shed.use_index()
    signal_file = shed.meeting / "go-on"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    shed.start(LOGGING, "--python", python, "--with", "tensorboard", "--with", "setuptools<81", "--", signal_file)
    with shed.popen("tensorboard", "last", "--port", "0") as board:
        try:
            address = board.stdout.readline().strip()
            assert address, board.stderr.read()
            until(lambda: steps_by_run(address) == {run: [1] for run in RUNS}, "the first step is shown")
            signal_file.touch()
            shed.cli("wait", "job")
            until(lambda: steps_by_run(address) == {run: [1, 2] for run in RUNS}, "the last step is shown")

            parts = urlsplit(address)
            assert parts.hostname == "127.0.0.1"
            for path in ("/", "/data/runs"):
                with pytest.raises(HTTPError, match="404") as refusal:
                    read(f"http://{parts.netloc}{path}")
                assert parts.path.strip("/") not in refusal.value.read().decode()
            listeners = [each for process in shed.processes() for each in process.net_connections() if not each.raddr]
            assert [each.laddr.port for each in listeners] == [parts.port]
            assert not any(parts.path.strip("/") in " ".join(process.cmdline()) for process in shed.processes())
        finally:
            board.send_signal(signal.SIGINT)
    assert board.returncode == 0


def test_a_job_without_logs_is_refused_before_anything_is_installed(shed):
    shed.run("")
    assert "/opt/ml/output/tensorboard" in shed.refused("tensorboard", "job")
