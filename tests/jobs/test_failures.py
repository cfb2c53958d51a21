"""A failure names its cause."""

import os
import shutil

import pytest

from trainshed.core.failure import Crash
from trainshed.diagnosis.endings import Ending, diagnose

from support.shed import repeated_in


def test_an_exception_is_named_with_its_host_and_rank_and_the_peers_are_stopped(any_shed):
    result = any_shed.run(
        """
        (model / host).write_text("so far")
        if host == "algo-2":
            while not os.path.exists(env["MEETING"]): time.sleep(0.01)
            raise ValueError("label 7 is out of range")
        Path(env["MEETING"]).touch()
        time.sleep(600)
        """,
        *("--hosts", "2", "--env", f"MEETING={any_shed.meeting}/met"),
        expect=1,
    )
    headline = "algo-2 rank 1 exited with code 1: ValueError: label 7 is out of range"
    job = any_shed.show()
    assert headline in result.stdout
    assert job["FailureReason"].startswith(headline)
    assert 'train.py", line' in job["FailureReason"]
    assert len(job["Trainshed"]["Failures"]) == 1
    assert any_shed.model() == {"algo-1": "so far", "algo-2": "so far"}


def test_the_first_failure_leads_even_if_its_process_is_the_last_to_exit(shed):
    shed.run(
        """
        import atexit
        marker = Path(env["MARKER"])
        if host == "algo-2":
            signal.signal(signal.SIGTERM, lambda *_: marker.unlink())
            def linger():
                time.sleep(0.3)
                marker.touch()
                while marker.exists(): time.sleep(0.01)
            atexit.register(linger)
            raise ValueError("the cause")
        while not marker.exists(): time.sleep(0.01)
        raise ConnectionError("the aftermath")
        """,
        *("--hosts", "2", "--env", f"MARKER={shed.work}/marker"),
        expect=1,
    )
    failures = shed.show()["Trainshed"]["Failures"]
    assert [failure["message"] for failure in failures] == ["ValueError: the cause", "ConnectionError: the aftermath"]


@pytest.mark.parametrize(
    ("body", "flags", "expected"),
    [
        ("sys.exit(3)", [], "algo-1 rank 0 exited with code 3"),
        ("sys.exit('no GPU, no party')", [], "exited with code 1: no GPU, no party"),
        ("def broken(:", [], "exited with code 1: SyntaxError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", [], "was killed by SIGKILL\nHint: Trainshed did not send"),
        ("import ctypes; ctypes.string_at(0)", [], "was killed by SIGSEGV\nHint: Native code crashed"),
        ("(output.parent / 'failure').write_text('bad shard 7'); sys.exit(2)", [], "code 2: bad shard 7"),
        ("import cv2", [], "--with opencv-python-headless"),
        ("import torch", [], "--framework pytorch"),
        ("breakpoint()\npass", [], "Add --interactive"),
        ("bytearray(1 << 60)", [], "ran out of memory"),
        ("env['SM_CHANNEL_TRAIN']", [], "Add --channel train=PATH"),
        ("import argparse; argparse.ArgumentParser().parse_args()", ["--hp", "lr=1"], "does not accept --lr 1"),
    ],
)
def test_the_reason_says_what_happened_and_what_to_do(shed, body, flags, expected):
    shed.run(body, *flags, expect=1)
    assert expected in shed.show()["FailureReason"]


def test_a_failure_file_does_not_fail_a_script_that_succeeds(shed):
    shed.run("(output.parent / 'failure').write_text('never mind')")
    assert "FailureReason" not in shed.show()


@repeated_in("full", "preload")
def test_a_program_that_cannot_start_is_explained(any_shed):
    any_shed.write("train", "#!/no/such/interpreter\n")
    assert "Check the program on its #! line" in any_shed.cli("run", "train", expect=1).stdout


def test_a_traceback_that_was_only_printed_is_not_taken_for_the_cause(shed):
    shed.run(
        """
        import traceback
        marker = Path(env["MARKER"])
        if host == "algo-2":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
            try: import apex
            except ImportError: traceback.print_exc()
            subprocess.run([sys.executable, "-c", "1 / 0"])
            marker.touch()
            time.sleep(600)
        while not marker.exists(): time.sleep(0.01)
        raise ValueError("the cause")
        """,
        *("--hosts", "2", "--env", f"MARKER={shed.work}/marker"),
        expect=1,
    )
    assert [failure["message"] for failure in shed.show()["Trainshed"]["Failures"]] == ["ValueError: the cause"]


def test_a_long_exception_gives_its_gist():
    text = (
        "InvalidArgumentError: Graph execution error:\n\nDetected at x\n\x1b[1mA label is 7\x1b[0m\n\t [[{{node x}}]]"
    )
    failure = diagnose(Ending("algo-1", 1, 1, at=2.0, tail="later noise", crash=Crash(1.0, 3, text, text)))
    assert (failure.message, failure.at) == ("InvalidArgumentError: Graph execution error: A label is 7", 1.0)


def test_the_kernels_killer_is_named_and_a_reason_fits_sagemakers_limit():
    failure = diagnose(Ending("algo-1", 0, -9, at=0, tail=("x" * 300 + "\n") * 50 + "last", oom_killed=True))
    assert "The kernel killed it" in failure.reason
    assert len(failure.reason) <= 1024
    assert failure.reason.endswith("last")


FILL = """
try:
    with open({}, "wb", buffering=0) as file:
        while True: file.write(os.urandom(4096))
except OSError:
    pass
"""


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs util-linux")
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("while True: print('x' * 10_000)", "Cannot write the job's log"),
        ("(model / 'weights').write_bytes(os.urandom(5_000_000))", "Cannot archive what the script saved"),
        (FILL.format("model / 'weights'"), "Cannot "),
        (FILL.format("env['TRAINSHED_HOME'] + '/filler'") + "print('x' * 10_000)", "Cannot "),
    ],
    ids=["log", "archive", "the script fills it and exits 0", "somebody else fills it"],
)
def test_a_full_disk_fails_the_job_with_the_reason(shed, body, expected):
    if not shed.private:
        pytest.skip("needs namespaces, to mount a small disk")
    shed.home.mkdir()
    steps = f"""
        mount -t tmpfs -o size=8m tmpfs {shed.home}
        trainshed run {shed.script(body)} --name job > /dev/null; echo "exit code $?"
        trainshed show job; find {shed.home} -name '*.partial'
        find {shed.home} -name model.tar.gz -exec gzip --test {{}} +
    """
    root = [] if os.geteuid() == 0 else ["--map-root-user"]
    shown = shed.cli("--mount", *root, "sh", "-c", steps, program="unshare").stdout
    assert "exit code 1" in shown
    assert expected in shown
    assert "The disk is full" in shown
    assert ".partial" not in shown
