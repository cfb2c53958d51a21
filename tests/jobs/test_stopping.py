"""Stopping keeps what was saved, and no way of ending leaves a process behind."""

import os
import re
import signal
from functools import partial

import psutil
import pytest

from support.shed import repeated_in, until

SAVES_ON_SIGTERM = """
def save(*_):
    time.sleep(0.3)
    (model / "saved").write_text("in time")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("up")
time.sleep(600)
"""
DAEMON = """
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
    os._exit(0)
os.wait()
"""
STUBBORN = f"""{DAEMON}
(model / "early").write_text("kept")
signal.signal(signal.SIGTERM, lambda *_: print("ignored"))
print("up")
while True: time.sleep(600)
"""


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"the log ended without {text!r}"


def left_over(shed):
    """The job's own processes. Its supervisor may still be on its way out."""
    return [process for process in shed.processes() if not process.name().startswith("trainshed")]


@repeated_in("full", "preload", "ray")
def test_stop_lets_the_script_save(any_shed):
    any_shed.start(SAVES_ON_SIGTERM)
    any_shed.cli("stop", "job")
    assert any_shed.model() == {"saved": "in time"}
    assert any_shed.cli("wait", "job", expect=130).stdout.startswith("Stopped")


@repeated_in("full", "preload")
def test_a_script_behind_a_shell_gets_the_signal_and_the_time(any_shed):
    any_shed.script(SAVES_ON_SIGTERM)
    launcher = any_shed.write("code/run.sh", "python train.py\necho never")
    any_shed.cli("run", launcher, "--name", "job", "--detach")
    until(lambda: "] up" in any_shed.cli("logs", "job").stdout, "the script is up")
    any_shed.cli("stop", "job")
    assert any_shed.model() == {"saved": "in time"}


def test_a_stubborn_script_and_its_daemon_are_killed_after_the_grace(any_shed):
    any_shed.start(STUBBORN, "--stop-grace", "0.5")
    any_shed.cli("stop", "job")
    assert not left_over(any_shed)
    assert "] ignored" in any_shed.cli("logs", "job").stdout
    assert any_shed.model() == {"early": "kept"}


@repeated_in("full", "preload")
def test_a_daemon_does_not_outlive_a_job_that_completes(any_shed):
    any_shed.run(DAEMON + "subprocess.Popen(['yes'])")
    assert not left_over(any_shed)


def test_max_run_stops_the_job(shed):
    shed.run(SAVES_ON_SIGTERM, "--max-run", "2", expect=130)
    job = shed.show()
    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxRuntimeExceeded")
    assert shed.model() == {"saved": "in time"}


@repeated_in("full", "preload", "ray")
def test_ctrl_c_stops_and_a_second_one_ends_it_at_once(any_shed):
    run = any_shed.popen("run", any_shed.script(STUBBORN), "--name", "job", "--stop-grace", "600", process_group=0)
    read_until(run, "up")
    os.killpg(run.pid, signal.SIGINT)
    read_until(run, "ignored")
    assert any_shed.show()["TrainingJobStatus"] == "Stopping"
    os.killpg(run.pid, signal.SIGINT)
    run.communicate()
    assert run.returncode == 130
    assert not left_over(any_shed)
    assert any_shed.model() == {"early": "kept"}


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_closed_terminal_does_not_end_the_job(shed, number):
    go = shed.work / "go"
    script = shed.script(f"print('up')\nwhile not os.path.exists({str(go)!r}): time.sleep(0.01)\nprint('done')")
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    run = shed.popen("run", script, "--name", "job", start_new_session=True, preexec_fn=heed_hangups)
    read_until(run, "up")
    os.killpg(run.pid, number)
    run.communicate()
    go.touch()
    assert shed.cli("logs", "job", "-f", "--raw").stdout == "up\ndone\n"
    shed.cli("wait", "job")


@repeated_in("full", "unprivileged", "preload")
def test_killing_the_supervisor_fails_the_job_and_leaves_nothing(any_shed):
    any_shed.start(DAEMON + "print('up'); time.sleep(600)")
    psutil.Process(any_shed.show()["Trainshed"]["SupervisorPid"]).kill()
    assert "supervisor ended without a verdict" in any_shed.cli("wait", "job", expect=1).stdout
    until(lambda: not any_shed.processes(), "no process is left")


def test_killing_an_agent_loses_its_host_and_the_job_starts_again(any_shed):
    any_shed.start(DAEMON + "print('up'); time.sleep(600 if env['TRAINSHED_ATTEMPT'] == '1' else 0)")
    any_shed.named("trainshed-agent")[0].kill()
    assert re.search("attempt 1: algo-1: Trainshed's agent .*was killed", any_shed.cli("wait", "job").stdout)
    until(lambda: not any_shed.processes(), "no process is left")


def test_a_job_can_be_stopped_the_moment_it_is_recorded(shed):
    shed.run("time.sleep(600)", "--detach", "--hosts", "8")
    assert shed.cli("stop", "job").stdout.startswith("Stopped")


def test_stopping_a_finished_job_changes_nothing(shed):
    shed.run("")
    assert shed.cli("stop", "job", "--now").stdout.startswith("Completed")
