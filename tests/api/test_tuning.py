"""`trainshed tune`, and tuning jobs."""

import json
import re
import signal
import sqlite3
from contextlib import closing

import pytest
from botocore.exceptions import ClientError

from trainshed.tuning.early_stopping import lags
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.search import Range, Search

from support.shed import until

SCRIPT = """
hps = json.loads(env["SM_HPS"])
assert hps["kind"] != "broken", "this kind fails"
print("loss=%f" % (hps["depth"] - 2) ** 2)
"""
JOB = """
entry_point = "train.py"
name = "search"
checkpoints = "../saved"
hyperparameters = {depth = 5, kind = "sound"}
metrics = {loss = 'loss=(\\S+)'}
[tuning]
objective = "loss"
goal = "minimize"
strategy = "grid"
parallel = 2
[tuning.ranges]
depth = {min = 1, max = 3}
kind = ["sound", "broken"]
"""


def test_a_grid_is_searched_and_the_best_trial_named(shed):
    shed.script(SCRIPT)
    shed.write("code/job.toml", JOB)
    said = shed.cli("tune", "code").stdout
    assert re.search(r'Best +search-003, with loss 0\n +Values +depth=2 kind="sound"', said)
    assert said.count("this kind fails") == 3
    assert shed.show("search-006")["CheckpointConfig"]["S3Uri"].endswith("saved/search-006")
    assert sorted(shed.cli("tune", "--attach", "search").stdout.splitlines()) == sorted(said.splitlines())
    assert "already exists" in shed.refused("tune", "code")
    assert "loss=9" in shed.cli("run", "code").stdout
    shed.cli("gc", "--older-than", "0", "--jobs", "--delete", env={"TRAINSHED_CACHE": str(shed.root / "empty")})
    assert "No tuning is named" in shed.refused("tune", "--attach", "search")


def test_a_search_that_cannot_be_made_is_refused(shed):
    shed.script(SCRIPT)
    changes = {
        'Did you mean "loss"': ('objective = "loss"', 'objective = "los"'),
        'Did you mean "parallel"': ("parallel", "paralel"),
        "missing required field `goal`": ('goal = "minimize"', ""),
        '"depth" must run from': ("max = 3", "max = 0"),
        "whole numbers, for a grid": ("max = 3", "max = 3.5"),
        "tuning.ranges.depth cannot be used": ("max = 3", "most = 3"),
        "10,000 trials": ("max = 3", "max = 1000000000000"),
        "entry_point) does not exist": ("train.py", "other.py"),
    }
    for words, change in changes.items():
        assert words in shed.refused("tune", shed.write("code/job.toml", JOB.replace(*change)))
    assert "needs a [tuning] table" in shed.refused("tune", "code/train.py")
    assert not list(shed.home.glob("tunings/*")) + list(shed.home.glob("staging/*"))


def test_a_search_is_stopped_and_gives_up_where_no_trial_scores(shed):
    shed.script("print('up'); time.sleep(60)")
    shed.write("code/job.toml", JOB)
    with shed.popen("tune", "code") as tune:
        until(lambda: shed.cli("list", "--json").stdout.count('"Training"') == 2, "two trials run")
        tune.send_signal(signal.SIGINT)
        assert tune.wait() == 130
    assert [job["TrainingJobStatus"] for job in json.loads(shed.cli("list", "--json").stdout)] == ["Stopped"] * 2
    shed.script("")
    shed.write("code/job.toml", JOB.replace("max = 3", "max = 300"))
    said = shed.cli("tune", "code", "--name", "silent", expect=1).stdout
    assert 'No trial gave a number for "loss"' in said
    assert said.count("silent-") <= 6


def test_a_tuner_that_cannot_write_its_notes_stops_its_trial_and_says_why(shed):
    shed.script("time.sleep(600)")
    shed.cli("list")
    with closing(sqlite3.connect(shed.home / "jobs.db")) as store:
        store.execute("CREATE TRIGGER full BEFORE INSERT ON steps BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    said = shed.cli("tune", shed.write("code/job.toml", JOB), expect=1).stdout
    assert re.search("The tuner cannot go on: .*disk is full", said)
    shed.cli("wait", "search-001", expect=130)


def test_the_bayesian_search_learns_and_the_scales_hold():
    ranges = {"rate": Range(1e-6, 1.0), "momentum": Range(0.0, 0.9999, "reverse_log"), "layers": [[1], [2, 3]]}

    def late_rates(strategy):
        sampler, drawn = Sampler(Search("score", "maximize", ranges, strategy, 80, seed=1)), []
        for number in range(80):
            drawn.append(values := sampler.ask(number))
            sampler.tell(number, -abs(values["rate"] - 0.01) / (values["rate"] + 0.01))
        assert sum(0.9 < values["momentum"] <= 0.9999 for values in drawn) > 30
        assert {str(values["layers"]) for values in drawn} == {"[1]", "[2, 3]"}
        return sum(0.002 < values["rate"] < 0.05 for values in drawn[40:])

    assert late_rates("bayesian") > 1.5 * late_rates("random") > 0
    others = [[3, 1, 0], [4, 2, 0], [9, 9, 9]]
    assert [lags(curve, others) for curve in ([], [4], [5], [5, 2.9], [9, 9, 9])] == [False, False, True, False, False]


def test_a_tuning_job_outlives_the_server(server):
    """The XGBoost image has its metrics without a definition."""
    (server.shed.home / "settings.toml").write_text("[images]\nsagemaker-xgboost = {}")
    script = SCRIPT.replace("loss=", r"[0]\ttrain-rmse:9\tvalidation-rmse:")
    definition = server.request(script, AlgorithmSpecification={"TrainingImage": "sagemaker-xgboost:1.7-1"})
    del definition["TrainingJobName"]
    definition["StaticHyperParameters"] = definition.pop("HyperParameters") | {"kind": '"sound"'}
    config = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "validation:rmse"},
        "ResourceLimits": {"MaxParallelTrainingJobs": 2},
        "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "depth", "Values": ["2", "7", "1"]}]},
    }
    sagemaker, name = server.sagemaker, {"HyperParameterTuningJobName": "search"}
    request = name | {"TrainingJobDefinition": definition, "HyperParameterTuningJobConfig": config}
    with pytest.raises(ClientError, match="Hyperband needs max_resource"):
        sagemaker.create_hyper_parameter_tuning_job(
            **request | {"HyperParameterTuningJobConfig": config | {"Strategy": "Hyperband"}}
        )
    arn = sagemaker.create_hyper_parameter_tuning_job(**request)["HyperParameterTuningJobArn"]
    server.kill()
    server.start()
    server.shed.cli("tune", "--attach", "search")
    tuning = sagemaker.describe_hyper_parameter_tuning_job(**name)
    assert tuning["HyperParameterTuningJobStatus"] == "Completed"
    assert tuning["TrainingJobStatusCounters"]["Completed"] == 3
    assert tuning["BestTrainingJob"]["TunedHyperParameters"] == {"depth": "7"}
    trials = sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(SortBy="FinalObjectiveMetricValue", **name)
    assert [t["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] for t in trials["TrainingJobSummaries"]] == [
        0,
        1,
        25,
    ]
    best = sagemaker.describe_training_job(TrainingJobName="search-002")
    assert (best["TuningJobArn"], best["HyperParameters"]["depth"]) == (arn, "7")
    assert len(sagemaker.list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"]) == 1


def tuning_request(server, script, ranges, **algorithm):
    algorithm = {"MetricDefinitions": [{"Name": "loss", "Regex": "loss=(.*)"}]} | algorithm
    definition = server.request(script, AlgorithmSpecification=algorithm)
    del definition["TrainingJobName"]
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    config = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "loss"},
        "ResourceLimits": {"MaxParallelTrainingJobs": 2},
        "ParameterRanges": {"CategoricalParameterRanges": [{"Name": name, "Values": ["1", "2"]} for name in ranges]},
    }
    return {"TrainingJobDefinition": definition, "HyperParameterTuningJobConfig": config}


def test_a_killed_tuners_trials_show_their_true_states(server):
    shed, sagemaker, name = server.shed, server.sagemaker, {"HyperParameterTuningJobName": "search"}
    script = f"""
        while not os.path.exists("{shed.work}/go"): time.sleep(0.01)
        assert env["SM_HP_DEPTH"] == "2", "too shallow"
        print("loss=0.5")
    """

    def trials():
        listed = sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(SortBy="Name", **name)
        return [trial["TrainingJobStatus"] for trial in listed["TrainingJobSummaries"]]

    sagemaker.create_hyper_parameter_tuning_job(**name, **tuning_request(server, script, ["depth"]))
    until(lambda: len(trials()) == 2, "both trials run")
    (tuner,) = shed.named("trainshed-tuner")
    tuner.kill()
    with closing(sqlite3.connect(shed.home / "jobs.db")) as store, store:
        store.execute("DELETE FROM steps WHERE number = 1")  # as if it was killed before it noted that trial
    assert shed.cli("tune", "--attach", "search", expect=1).stdout.count("InProgress") == 2
    shed.write("go")
    until(lambda: trials() == ["Failed", "Completed"], "both have ended")
    tuning = sagemaker.describe_hyper_parameter_tuning_job(**name)
    assert tuning["HyperParameterTuningJobStatus"] == "Failed"
    assert tuning["BestTrainingJob"]["TunedHyperParameters"] == {"depth": "2"}
    assert "search-002, with loss 0.5" in shed.cli("tune", "--attach", "search", expect=1).stdout


def test_bad_names_of_ranges_and_metrics_are_refused_before_any_trial(server):
    def metrics(*names):
        return {"MetricDefinitions": [{"Name": name, "Regex": f"{n}=(.*)"} for n, name in enumerate(("loss", *names))]}

    for ranges, algorithm, complaint in [
        *(([name], {}, "cannot name a range") for name in ("", "a=b", "a\0", "\udce9")),
        (["a" * 257], {}, "less than or equal to 256"),
        (["a", "a"], {}, "2 ranges named 'a'"),
        (["a"], metrics("loss"), "two patterns named 'loss'"),
        (["a"], metrics("m" * 256), "less than or equal to 255"),
        (["a"], metrics("\udce9"), "cannot name a metric"),
    ]:
        request = tuning_request(server, "", ranges, **algorithm)
        with pytest.raises(ClientError, match=f"ValidationException.*{complaint}"):
            server.sagemaker.create_hyper_parameter_tuning_job(HyperParameterTuningJobName="search", **request)
    server.shed.script(SCRIPT)
    for line, complaint in [
        (f"{'a' * 257} = [1]", "1 to 256 characters"),
        (f"a = {{min = 1, max = {2**60}}}", "at most"),
    ]:
        server.shed.write("code/job.toml", f"{JOB}{line}\n")
        assert complaint in server.shed.refused("tune", "code")
    assert not list(server.shed.home.glob("tunings/*"))


def test_a_tuning_job_is_resumed_where_its_s3_is_in_reach(server):
    shed, sagemaker, name = server.shed, server.sagemaker, {"HyperParameterTuningJobName": "search"}
    script = f"""
        while not os.path.exists("{shed.work}/go"): time.sleep(0.01)
        print("loss=" + env["SM_HP_DEPTH"])
    """
    request = tuning_request(server, script, ["depth"])
    request["HyperParameterTuningJobConfig"]["ResourceLimits"] = {"MaxParallelTrainingJobs": 1}
    sagemaker.create_hyper_parameter_tuning_job(**name, **request)
    until(lambda: '"Training"' in shed.cli("list", "--json").stdout, "a trial runs")
    sagemaker.stop_hyper_parameter_tuning_job(**name)
    shed.cli("wait", "search", expect=130)
    assert "trainshed exec -- trainshed resume" in shed.refused("resume", "search")
    shed.write("go")
    shed.cli("exec", "--", "trainshed", "resume", "search")
    tuning = sagemaker.describe_hyper_parameter_tuning_job(**name)
    assert (tuning["HyperParameterTuningJobStatus"], tuning["TrainingJobStatusCounters"]["Completed"]) == (
        "Completed",
        2,
    )
    assert tuning["BestTrainingJob"]["TunedHyperParameters"] == {"depth": "1"}
    assert sagemaker.describe_training_job(TrainingJobName="search-002")["HyperParameters"]["depth"] == "2"
