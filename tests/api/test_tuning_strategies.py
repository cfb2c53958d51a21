"""Hyperband, completion criteria and warm starts."""

import json

import pytest
from botocore.exceptions import ClientError

from trainshed.core.errors import InputError
from trainshed.core.spec import JobSpec
from trainshed.tuning.completion import completion
from trainshed.tuning.hyperband import Hyperband
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.search import Range, Search, parse_search
from trainshed.tuning.state import Parent
from trainshed.tuning.trials import Trial
from trainshed.tuning.warm_start import lessons

RATE = {"rate": Range(0.0, 1.0)}

# The first two trials run all their epochs, and the second would go on for ever. The third lags from the start.
EPOCHS = """
number = int(env["TRAINING_JOB_NAME"][-3:])
for epoch in range({1: 3, 2: 4, 3: 1}[number]):
    print(f"loss={number - epoch / 10}")
if number > 1:
    signal.pause()
(model / "weights").write_text("saved after the last epoch")
"""
HYPERBAND = """
entry_point = "train.py"
name = "search"
hyperparameters = {epochs = 3}
metrics = {loss = 'loss=(\\S+)'}
tuning = {objective = "loss", goal = "minimize", strategy = "hyperband", trials = 3, ranges = {depth = [1, 2]}}
"""


def trials(*objectives, tuning="search"):
    return [Trial(f"{tuning}-{at + 1}", {}, 0, objective=value, ended_at=at) for at, value in enumerate(objectives)]


def test_hyperband_stops_a_trial_that_lags_and_one_that_passes_the_last_epoch(shed):
    shed.script(EPOCHS)
    shed.write("code/job.toml", HYPERBAND)
    shed.cli("tune", "code")
    shown = shed.show("search")
    assert [trial["TrainingJobStatus"] for trial in shown["Trainshed"]["Trials"]] == ["Completed", "Stopped", "Stopped"]
    assert shed.model(shown["BestTrainingJob"]["TrainingJobName"]) == {"weights": "saved after the last epoch"}


def test_hyperband_keeps_the_best_third_at_each_rung_and_judges_it_once():
    hyperband = Hyperband(Search("loss", "minimize", RATE, "hyperband", min_resource=2, max_resource=18))

    def gives_up(trial, *curve):
        hyperband.record(trial, curve)
        return hyperband.gives_up(trial, curve)

    assert [gives_up(trial, 9, loss) for trial, loss in enumerate([5, 6, 7, 5.5, 5.7, 4])] == [0, 0, 1, 0, 1, 0]
    assert not gives_up(6, 99)  # it has not had the least resource yet
    assert not gives_up(1, 9, 6, 6, 6, 6)  # it has passed the first rung, and is short of the second
    assert [gives_up(trial, *[loss] * 6) for trial, loss in [(0, 1), (5, 2), (1, 3)]] == [0, 0, 1]
    assert [gives_up(0, *[1] * epochs) for epochs in (18, 19)] == [0, 1]


def test_each_criterion_completes_a_search():
    def reason(*objectives, **criteria):
        return completion(trials(*objectives), Search("score", "maximize", RATE, **criteria)).reason

    assert [bool(reason(0.5, last, None, target=0.9)) for last in (0.89, 0.9)] == [False, True]
    assert reason(100, 100.5, None, 90, patience=3) is None
    assert reason(100, 100.5, 90, 102, 90, patience=3) is None
    assert reason(100, 100.5, 90, 101, 200, patience=3) == "3 trials in a row did not improve by 1%"
    assert reason(1, 5, *[5.001] * 2, *[3] * 7, until_converged=True) is None
    assert reason(1, 5, *[3] * 10, until_converged=True) == "it has converged"
    assert reason(*(1000 + step / 10 for step in range(30)), until_converged=True) is None


@pytest.mark.parametrize("is_transfer", [False, True])
def test_a_warm_start_draws_near_the_parents_best_from_the_first_trial(is_transfer):
    rates = [step / 40 for step in range(41)]
    past = [Trial(f"old-{at}", {"rate": str(rate)}, 0, objective=abs(rate - 0.8)) for at, rate in enumerate(rates)]

    def near_the_best(parents):
        searches = (Search("loss", "minimize", RATE, seed=seed, transfer_learning=is_transfer) for seed in range(20))
        return sum(abs(Sampler(search, {}, parents).ask(0)["rate"] - 0.8) < 0.1 for search in searches)

    assert near_the_best([Parent("old", past, {})]) >= 18
    assert near_the_best([]) <= 10


def test_a_parent_teaches_with_its_fixed_values_and_only_within_the_new_ranges():
    past = [Trial(f"old-{depth}", {"depth": str(depth), "gone": "1"}, 0, objective=depth) for depth in (1, 5)]
    search = Search("score", "maximize", {"depth": Range(2, 8), "batch": ['"16"', '"32"']})
    assert list(lessons(Parent("old", past, {"batch": "32"}), search)) == [({"depth": 5, "batch": '"32"'}, -5)]
    assert list(lessons(Parent("old", past, {}), search)) == []


def test_settings_that_contradict_each_other_are_refused():
    spec = JobSpec("train.py", metrics={"loss": "(.)"})
    cases = {
        "needs max_resource": {"strategy": "hyperband"},
        "must be off": {"strategy": "hyperband", "max_resource": 9, "early_stopping": True},
        "from 1 to max_resource": {"strategy": "hyperband", "max_resource": 9, "min_resource": 0},
        "only for the strategy hyperband": {"max_resource": 9},
        "cannot have a warm start": {"strategy": "grid", "warm_start": "old"},
        "needs the earlier tunings": {"transfer_learning": True},
        "1 or more trials": {"patience": 0},
    }
    for words, keys in cases.items():
        with pytest.raises(InputError, match=words):
            parse_search({"objective": "loss", "goal": "minimize", "ranges": {"depth": [1]}} | keys, spec)


def test_a_tuning_job_completes_at_its_target_and_another_starts_from_it(server):
    sagemaker, shed = server.sagemaker, server.shed
    metrics = {"MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}]}
    definition = server.request("print('loss=' + env['SM_HP_DEPTH'])", AlgorithmSpecification=metrics)
    del definition["TrainingJobName"]
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")

    def tune(name, depths, goal="Minimize", **fields):
        config = {
            "Strategy": "Bayesian",
            "HyperParameterTuningJobObjective": {"Type": goal, "MetricName": "loss"},
            "ResourceLimits": {"MaxNumberOfTrainingJobs": 50, "MaxParallelTrainingJobs": 1},
            "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "depth", "Values": depths}]},
            "TuningJobCompletionCriteria": {"TargetObjectiveMetricValue": 5},
        }
        named = {"HyperParameterTuningJobName": name}
        sagemaker.create_hyper_parameter_tuning_job(
            **named, TrainingJobDefinition=definition, HyperParameterTuningJobConfig=config, **fields
        )
        shed.cli("wait", name)
        return sagemaker.describe_hyper_parameter_tuning_job(**named)

    parents = [{"HyperParameterTuningJobName": "first"}]
    warm = {"ParentHyperParameterTuningJobs": parents, "WarmStartType": "IdenticalDataAndAlgorithm"}
    with pytest.raises(ClientError, match='no tuning named "first"'):
        tune("second", ["3"], WarmStartConfig=warm)
    first = tune("first", ["1"])
    assert (first["HyperParameterTuningJobStatus"], first["TrainingJobStatusCounters"]["Completed"]) == ("Completed", 1)
    assert "has reached its target" in shed.cli("exec", "--", "trainshed", "resume", "first", expect=2).stderr
    with pytest.raises(ClientError, match="its aim was to minimize"):
        tune("second", ["3"], "Maximize", WarmStartConfig=warm)

    second = tune("second", ["3"], WarmStartConfig=warm)
    assert second["WarmStartConfig"] == warm
    assert second["BestTrainingJob"]["TrainingJobName"] == "second-001"
    assert "teaches nothing" in shed.cli("logs", "second-001").stdout
    shed.cli("rm", "first")
    best = json.loads(shed.cli("show", "second", "--json").stdout)["OverallBestTrainingJob"]
    assert (best["TrainingJobName"], best["TuningJobName"]) == ("first-001", "first")
    assert second["OverallBestTrainingJob"]["TrainingJobName"] == "first-001"
