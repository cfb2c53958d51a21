"""Jobs that wait for this machine's cores, memory and GPUs."""

import json
import re
import stat

import psutil
import pytest

import trainshed
from trainshed.system.locks import is_locked

from support.gpus import card
from support.shed import reports, until

HOLD = "print('up'); time.sleep(600)"
NOTE = """
    with open(env["DIARY"], "a") as diary:
        print(env["TRAINING_JOB_NAME"], env.get("OWN"), oct(os.umask(0)), file=diary)
"""
GPUS = "report(env['CUDA_VISIBLE_DEVICES'])"


@pytest.fixture
def small(shed):
    """A shed whose queue has two cores and 8 GB."""
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text('[queue]\ncpus = 2\nmemory = "8GB"\n')
    shed.env["DIARY"] = str(shed.work / "diary")
    return shed


def queue(shed):
    return json.loads(shed.cli("queue", "--json").stdout)


def is_awake(shed, name):
    return is_locked(shed.home / "jobs" / name / "supervisor.lock")


def enqueue(shed, name, *flags, body=NOTE, **options):
    """Submit a job that must wait, and return once it has said so."""
    shed.run(body, "--detach", *flags, name=name, **options)
    until((shed.home / "jobs" / name / "shell.json").exists, f"{name} waits")


def diary(shed):
    return [line.split() for line in (shed.work / "diary").read_text().splitlines()]


@pytest.mark.cold  # it reads all that `queue` prints
def test_jobs_go_by_priority_and_age_and_most_need_no_process_meanwhile(small):
    small.start(HOLD, "--cpus", "2", name="holder")
    for name, flag in {"a": "--queue", "b": "--queue", "c": "--queue", "d": "--priority=1", "e": "--queue"}.items():
        enqueue(small, name, flag, "--cpus", "2", env={"OWN": f"of-{name}"}, umask=0o027 if name == "c" else 0o022)
    until(lambda: [name for name in "abcde" if is_awake(small, name)] == ["a", "d"], "only the first two are awake")
    copy = small.home / "jobs/c/shell.json"
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    asleep = small.show("c")
    assert (asleep["SecondaryStatus"], asleep["Trainshed"]["SupervisorPid"]) == ("Pending", None)
    assert asleep["SecondaryStatusTransitions"][-1]["StatusMessage"] == "Waiting for 2 cores, held by holder"
    table = small.cli("queue", "e", "--priority", "2").stdout.splitlines()
    assert [line.split()[0] for line in table[1:-1]] == ["holder", "e", "d", "a", "b", "c"]
    assert table[-1] == "Jobs hold 2 of 2 cores and 0 B of 8 GB of memory."
    with small.popen("logs", "c", "--follow") as follower:
        small.cli("stop", "holder")
        assert follower.communicate()[0].count("Waiting for 2 cores, held by holder") == 1
    assert diary(small) == [[name, f"of-{name}", "0o27" if name == "c" else "0o22"] for name in "edabc"]
    assert not copy.exists()
    assert small.cli("queue").stdout.startswith("No job runs or waits.")


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_waiting_jobs_outlast_the_end_of_every_process_as_in_a_reboot(small, ending):
    small.start(HOLD, "--cpus", "2", name="holder")
    for name in "abc":
        enqueue(small, name, "--queue", "--cpus", "2", env={"OWN": f"of-{name}"})
    until(lambda: not is_awake(small, "c"), "the third sleeps")
    processes = small.processes()
    for step in ("suspend", ending, "resume"):
        for process in psutil.wait_procs(processes, timeout=0)[1]:
            try:
                getattr(process, step)()
            except psutil.NoSuchProcess:
                continue
    until(lambda: not small.processes(), "all have gone")
    assert not (small.work / "diary").exists()
    small.cli("wait", "c", env={"OWN": "of-the-reader"})
    assert [line[:2] for line in diary(small)] == [[name, f"of-{name}"] for name in "abc"]
    assert small.show("holder")["TrainingJobStatus"] in ("Failed", "Stopped")


def test_the_queue_goes_on_by_itself_when_a_holder_and_a_watcher_are_killed(small):
    small.start(HOLD, "--cpus", "2", name="holder")
    for name in "abc":
        enqueue(small, name, "--queue", "--cpus", "2")
    for pid in [small.show(name)["Trainshed"]["SupervisorPid"] for name in ("a", "holder")]:
        psutil.Process(pid).kill()
    until(lambda: (small.work / "diary").exists() and len(diary(small)) == 3, "all have run, with no command given")
    assert [line[0] for line in diary(small)] == ["a", "b", "c"]
    small.cli("wait", "c")


def test_a_sleeping_job_is_stopped_resumed_started_at_once_or_removed(small, here):
    small.start(HOLD, "--cpus", "1", "--memory", "6GB", name="holder")
    places = {name: str(small.work / f"{name}-checkpoints") for name in "abcde"}
    for name, place in places.items():
        enqueue(small, name, "--queue", "--cpus", "1", "--memory", "3GB", "--checkpoints", place)
    until(lambda: not any(is_awake(small, name) for name in "cde"), "the last three sleep")
    assert queue(small)["waiting"][0]["reason"] == "Waiting for 3 GB of memory, held by holder"
    assert " c" in small.refused("run", "code/train.py", "--checkpoints", places["c"])
    small.run("", "--queue", "--cpus", "1", "--max-run", "60", name="fills-the-gap")

    stopped = trainshed.get_job("c")
    with pytest.raises(TimeoutError):
        stopped.wait(0.1)
    stopped.stop()
    assert (stopped.status, stopped.paths.shell_copy.exists()) == ("Stopped", False)
    trainshed.get_job("d").remove(force=True)
    stopped.resume()
    until(lambda: stopped.paths.shell_copy.exists() and not is_awake(small, "c"), "it sleeps again")
    assert [entry["name"] for entry in queue(small)["waiting"]] == ["a", "b", "e", "c"]
    small.cli("queue", "c", "--now")
    assert stopped.wait() == "Completed"
    assert small.cli("logs", "c").stdout.count("Attempt 2 begins") == 1
    assert "is not waiting" in small.cli("queue", "c", "--now", expect=2).stderr
    for name in ("e", "b", "a", "holder"):
        trainshed.get_job(name).remove(force=True)
    assert [line[0] for line in diary(small)] == ["c"]


def test_a_job_that_could_never_start_is_refused(small):
    script = small.script("")
    assert "it needs 4 cores on 2 hosts, and the queue has 2" in small.refused(
        "run", script, "--queue", "--hosts", "2", "--cpus", "2"
    )
    assert "9 GB of memory on 1 host, and the queue has 8 GB" in small.refused(
        "run", script, "--priority", "1", "--memory", "9GB"
    )
    (small.home / "settings.toml").write_text('[queue]\nmemory = "plenty"\n')
    assert "queue.memory must be a size" in small.refused("run", script, "--queue")


def test_a_job_that_waits_for_one_that_it_has_launched_lends_it_the_room(small):
    child = small.script("print('the child ran')", "child/train.py")
    launch = f"""
        while not Path({str(small.home / "jobs/stranger/shell.json")!r}).exists():
            time.sleep(0.05)
        subprocess.run(["trainshed", "run", {str(child)!r}, "--queue", "--cpus", "2", "--name", "child"], check=True)
    """
    small.run(launch, "--queue", "--cpus", "2", "--detach", name="parent")
    enqueue(small, "stranger", "--priority", "9", "--cpus", "2")
    small.cli("wait", "stranger")
    assert "the child ran" in small.cli("logs", "parent").stdout
    assert small.show("parent")["TrainingJobStatus"] == "Completed"


@pytest.mark.cold  # it reads all that `queue` prints
def test_gpu_jobs_wait_in_order_and_pass_over_other_programs(shed, nvidia):
    driver = nvidia(shed, 4)
    driver.start_program(0, "python", pid=4121)
    result = shed.run(GPUS, name="by-default")
    assert reports(result.stdout) == {"algo-1": "1,2,3"}
    assert "takes 3 GPUs, since others are in use: GPU 0 (python (process 4121))" in result.stderr
    shed.start(HOLD, "--gpus", "2", name="holder")
    enqueue(shed, "all", "--gpus", "4", body=GPUS)
    enqueue(shed, "one", "--gpus", "1", body=GPUS)
    table = shed.cli("queue").stdout
    assert "Running on GPU 1, 2" in table
    assert "Waiting for 4 GPUs, held by python (process 4121), holder" in table
    assert "Waiting behind all, which needs the room first" in table
    assert table.endswith("and 2 of 4 GPUs.\nGPU 0 is used by python (process 4121).\n")
    shed.cli("stop", "holder")
    assert queue(shed)["waiting"][0]["reason"] == "Waiting for 4 GPUs, held by python (process 4121)"
    driver.end_programs(0)
    shed.cli("wait", "one")
    assert reports(shed.cli("logs", "all").stdout) == {"algo-1": "0,1,2,3"}
    assert shed.show("all")["TrainingStartTime"] < shed.show("one")["TrainingStartTime"]


def test_a_host_gets_one_mig_slice(shed, nvidia):
    nvidia(shed, [card("A100", slices=3)])
    assert re.fullmatch(r"MIG-[^,]+", shed.report(GPUS))
    assert "set hosts = 2 and gpus = 1" in shed.refused("run", "code/train.py", "--gpus", "2")
