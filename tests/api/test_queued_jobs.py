"""The API's jobs and a tuning's trials queue by themselves, and the page says what waits."""

import json
import socket
from contextlib import suppress
from itertools import combinations

from trainshed.system.locks import is_locked

from support.api import Server
from support.pages import press, shows, texts
from support.shed import until

HOLD = "print('up'); time.sleep(600)"


def sized(instance_type):
    return {"ResourceConfig": {"InstanceType": instance_type, "InstanceCount": 1, "VolumeSizeInGB": 30}}


def reason(server, name):
    job = server.sagemaker.describe_training_job(TrainingJobName=name)
    return job["SecondaryStatus"] == "Pending" and job["SecondaryStatusTransitions"][-1]["StatusMessage"]


def test_jobs_wait_for_their_instances_cores_and_for_a_server_that_is_down(shed):
    with Server(shed, "[queue]\ncpus = 2") as server:
        shed.start(HOLD, "--cpus", "1", name="holder")
        for name in "abc":
            server.sagemaker.create_training_job(
                **server.request("(model / 'm').touch()", name, **sized("ml.m5.large"))
            )
        assert until(lambda: reason(server, "c"), "it waits").endswith("held by holder")
        server.sagemaker.stop_training_job(TrainingJobName="b")
        server.wait("b", "Stopped")

        shed.cli("server", "--stop")
        shed.cli("stop", "holder")
        waiting = json.loads(shed.cli("queue", "--json").stdout)["waiting"]
        assert [entry["reason"].partition(",")[0] for entry in waiting] == ["Waiting for the API server"] * 2
        until(lambda: not any(is_locked(shed.home / f"jobs/{name}/supervisor.lock") for name in "ac"), "both sleep")
        with socket.socket() as squatter:  # so that the server must move
            squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            until(lambda: not shed.processes(), "nothing holds the port")
            with suppress(OSError):  # another test may have been given the port, which does as well
                squatter.bind(("127.0.0.1", server.access["port"]))
                squatter.listen()
            server.start()
            server.sagemaker, server.s3 = server.client("sagemaker"), server.client("s3")
            first, second = server.wait("a"), server.wait("c")
        assert first["TrainingStartTime"] < second["TrainingStartTime"]
        assert server.get(second["ModelArtifacts"]["S3ModelArtifacts"])


def test_a_job_that_waits_for_one_that_it_has_asked_the_api_for_does_not_deadlock(shed):
    with Server(shed, "[queue]\ncpus = 1") as server:
        launch = f"""
            import boto3
            sagemaker = boto3.client("sagemaker")
            sagemaker.create_training_job(**{server.request(name="child")!r})
            waiter = sagemaker.get_waiter("training_job_completed_or_stopped")
            waiter.wait(TrainingJobName="child", WaiterConfig={{"Delay": 1}})
        """
        server.train(launch, "parent")
        server.wait("child")


def test_parallel_trials_share_the_cores_and_the_gpus_and_never_overfill_the_machine(shed, nvidia):
    nvidia(shed, 4)
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text("[queue]\ncpus = 2\n")
    shed.script("time.sleep(0.3); print('cores', env['SM_NUM_CPUS'])")
    search = 'objective = "cores"\ngoal = "maximize"\nstrategy = "grid"\nparallel = 3\nranges = {x = [1, 2, 3]}'
    shed.write("job.toml", f'entry_point = "code/train.py"\n[metrics]\ncores = "cores (.)"\n[tuning]\n{search}\n')
    shed.cli("tune", "job.toml", "--name", "search")
    trials = [shed.show(f"search-00{number}") for number in (1, 2, 3)]
    assert [trial["FinalMetricDataList"][0]["Value"] for trial in trials] == [1, 1, 1]
    assert [trial["Trainshed"]["GpusPerHost"] for trial in trials] == [1, 1, 1]
    steps = [trial["SecondaryStatusTransitions"] for trial in trials]
    spans = [next(step for step in each if step["Status"] == "Training") for each in steps]
    assert any(one["EndTime"] <= other["StartTime"] for one, other in combinations(spans, 2))


def test_the_page_says_what_a_job_waits_for_and_who_holds_it_now(shed, browser, site):
    (shed.home / "settings.toml").write_text("[queue]\ncpus = 1\n")
    shed.start(HOLD, name="first")
    for name in ("second", "third"):
        shed.run(HOLD, "--queue", "--detach", name=name)
    browser.get(f"{site}/jobs/third")
    shows(browser, "Waiting for 1 core, held by first", "#doing")
    shed.cli("stop", "first")
    shows(browser, "Waiting for 1 core, held by second", "#doing")
    press(browser, "q")
    shows(browser, "Jobs hold 1 of 1 core")
    assert texts(browser, "#queue .state") == ["Running", "Waiting for 1 core, held by second"]
    for name in ("third", "second"):
        shed.cli("stop", name)
    shows(browser, "No job runs or waits")
