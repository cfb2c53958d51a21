"""Attempts: restarts after failures, interruptions, lost hosts, and resuming."""

import os
import re
import signal

import pytest

import trainshed
from trainshed.core.failure import Failure, FailureKind
from trainshed.core.status import Phase
from trainshed.supervisor.attempt import Outcome
from trainshed.supervisor.restarts import MAX_INTERRUPTIONS, Restarts

from support.shed import archived, repeated_in, reports, until

COUNTING = """
state = model.parent / "checkpoints/count"
count = int(state.read_text()) + 1 if state.exists() else 1
state.write_text(str(count))
(model / f"from-{count}").write_text(env["TRAINSHED_ATTEMPT"])
print(f"count={count}")
"""
WAITING = COUNTING + "print('up')\ntime.sleep(600 if count < 2 else 0)"


def past(shed):
    return [attempt["Status"] for attempt in shed.show()["Trainshed"]["PastAttempts"]]


@repeated_in("full", "preload", "ray")
def test_a_failed_script_starts_again_and_each_attempt_keeps_its_record(any_shed):
    script = COUNTING + "assert count == 3, f'only {count}'"
    result = any_shed.run(script, "--max-restarts", "2", "--metric", r"count=count=(\d+)")
    cause = "algo-1 rank 0 exited with code 1: AssertionError: only 2 (at train.py:13)"
    assert f"Attempt 2 failed: {cause}. The next begins in 1" in result.stderr
    assert any_shed.model() == {"from-3": "3"}
    job = any_shed.show()
    assert [re.search(r"only \d", a["FailureReason"])[0] for a in job["Trainshed"]["PastAttempts"]] == [
        "only 1",
        "only 2",
    ]
    assert "FailureReason" not in job
    assert re.findall(r"\] count=(\d)", any_shed.cli("logs", "job", "--attempt", "2").stdout) == ["2"]
    rows = [line.split(",") for line in any_shed.cli("show", "job", "--metrics").stdout.split()[1:]]
    assert [(row[1], row[-1]) for row in rows] == [("1.0", "1"), ("2.0", "2"), ("3.0", "3")]


def test_the_last_failure_is_the_jobs(shed):
    shed.run(COUNTING + "raise ValueError(count)", "--max-restarts", "1", expect=1)
    assert "ValueError: 2" in shed.show()["FailureReason"]
    assert shed.model() == {"from-2": "2"}


def test_budgets_and_pauses():
    def failed(*kinds, ran_s=1):
        return Outcome(Phase.FAILED, [Failure(kind, "", 0) for kind in kinds], ran_s)

    restarts, script = Restarts(10), failed(FailureKind.SCRIPT)
    assert [restarts.after(script).pause_s for _ in range(9)] == [0, 1, 2, 4, 8, 16, 32, 60, 60]
    assert restarts.after(failed(FailureKind.SETUP)) is None
    assert restarts.after(failed(FailureKind.SCRIPT, ran_s=601)).pause_s == 0
    assert restarts.after(script) is None
    assert restarts.after(failed(FailureKind.SCRIPT, FailureKind.LOST))
    assert sum(bool(restarts.after(Outcome(Phase.INTERRUPTED))) for _ in range(999)) == MAX_INTERRUPTIONS - 1


def test_a_stop_between_attempts_keeps_what_the_last_saved(shed):
    shed.run(COUNTING + "sys.exit(1)", "--max-restarts", "9", "--detach")
    until(lambda: "The next begins in 2" in shed.cli("logs", "job").stdout, "the job pauses")
    shed.cli("stop", "job")
    assert shed.show()["TrainingJobStatus"] == "Stopped"
    assert len(shed.model()) == 1


def test_max_run_spans_the_attempts(shed):
    shed.run("time.sleep(1.5); sys.exit(1)", "--max-restarts", "9", "--max-run", "2.5", expect=130)
    assert (shed.show()["SecondaryStatus"], past(shed)) == ("MaxRuntimeExceeded", ["Failed"])


@repeated_in("full", "preload", "ray")
def test_an_interruption_gives_time_to_save_and_needs_no_max_restarts(any_shed):
    saving = "signal.signal(signal.SIGTERM, lambda *_: (state.write_text('6'), sys.exit()))\n"
    any_shed.start(saving + WAITING, "--hosts", "2")
    any_shed.cli("interrupt", "job")
    any_shed.cli("wait", "job")
    assert (any_shed.model(), past(any_shed)) == ({"from-7": "2"}, ["Interrupted"])
    assert "Interrupted" in [step["Status"] for step in any_shed.show()["SecondaryStatusTransitions"]]
    assert "cannot be interrupted" in any_shed.cli("interrupt", "job", expect=2).stderr


def test_resume_continues_a_stopped_job_and_keeps_its_archive(any_shed):
    any_shed.start(WAITING)
    assert "still running" in any_shed.cli("resume", "job", expect=2).stderr
    any_shed.cli("stop", "job")
    assert re.findall(r"\] count=(\d)", any_shed.cli("resume", "job").stdout) == ["2"]
    assert (any_shed.model(), past(any_shed)) == ({"from-2": "2"}, ["Stopped"])
    assert archived(any_shed.home / "jobs/job/attempts/1/model.tar.gz") == {"from-1": "1"}


def test_resume_after_a_killed_supervisor_waits_for_its_processes(any_shed):
    any_shed.start("signal.signal(signal.SIGTERM, lambda *_: time.sleep(1) or os._exit(0))\n" + WAITING)
    until((any_shed.home / "jobs/job/checkpoints/count").exists, "the checkpoint is published")
    os.kill(any_shed.show()["Trainshed"]["SupervisorPid"], signal.SIGKILL)
    verdict, left = any_shed.cli("wait", "job", expect=1).stdout, any_shed.home / "jobs/job/attempts/1/hosts"
    if cluster := any_shed.cluster:
        assert any_shed.show()["Trainshed"]["Nodes"]["algo-1"] in verdict
        left = cluster.folder(cluster.node_of(any_shed, "algo-1")) / "home/stations"
    any_shed.cli("resume", "job")
    assert any_shed.model() == {"from-2": "2"}
    until(lambda: not any_shed.processes(), "the old host has gone")
    assert list(left.glob("**/algo-1/ml/model/from-1"))


def test_with_min_hosts_the_job_goes_on_without_a_lost_host(shed):
    shed.start(WAITING + "\nreport(json.loads(env['SM_HOSTS']))", "--hosts", "3", "--min-hosts", "2")
    until((shed.home / "jobs/job/checkpoints/count").exists, "the checkpoint is published")
    shed.named("trainshed-agent")[1].kill()
    shed.cli("wait", "job")
    log = shed.cli("logs", "job", "--attempt", "2").stdout
    assert list(reports(log).values()) == [["algo-1", "algo-2"]] * 2
    assert "goes on with 2 of the 3 hosts" in log


def test_the_python_api(here):
    job = trainshed.submit(here.script(WAITING))
    until(lambda: "] up" in job.logs(), "the script is up")
    job.interrupt(grace=0)
    assert "count=3" in job.check().resume().check().logs(attempt=3)


@pytest.mark.index
@pytest.mark.timeout(900)
@pytest.mark.long
def test_a_disturbed_job_ends_with_the_weights_of_an_undisturbed_one(shed):
    shed.use_index()
    script = """
    import hashlib, torch, horovod.torch as hvd
    hvd.init()
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(net.parameters()), net.named_parameters())
    path, first = model.parent / "checkpoints/state.pt", 0
    if path.exists():
        first, *states = torch.load(path)
        net.load_state_dict(states[0]), optimizer.load_state_dict(states[1])
    attempt = int(env["TRAINSHED_ATTEMPT"]) if sys.argv[1] == "disturbed" else 0
    for step in range(first, 500):
        rows = torch.randn(16, 8, generator=torch.Generator().manual_seed(step * 2 + hvd.rank()))
        optimizer.zero_grad()
        (net(rows) - rows.sum(1, True)).square().mean().backward()
        optimizer.step()
        if hvd.rank() == 0:  # in place, so that a signal may find it half written
            torch.save([step + 1, net.state_dict(), optimizer.state_dict()], path)
        if step == first + 40 and hvd.rank() == 1:
            os.kill(os.getpid(), 9) if attempt == 4 else print(f"ripe {attempt}" * (attempt < 4))
        time.sleep(0.02 if 0 < attempt < 4 and step > first + 40 else 0)
    weights = torch.nn.utils.parameters_to_vector(net.parameters()).detach().numpy()
    (model / host).write_text(hashlib.sha256(weights.tobytes()).hexdigest())
    """
    flags = ("--framework", "pytorch", "--distribution", "mpi", "--hosts", "2", "--max-restarts", "1")
    shed.run(script, *flags, "--", "calm", name="calm")
    shed.run(script, *flags, "--detach", "--", "disturbed")
    for attempt in (1, 2, 3):
        until(lambda attempt=attempt: f"ripe {attempt}" in shed.cli("logs", "job").stdout, "the attempt has trained")
        shed.cli("interrupt", "job", "--no-wait")
    shed.cli("wait", "job")
    assert past(shed) == ["Interrupted"] * 3 + ["Failed"]
    assert shed.model() == shed.model("calm")
