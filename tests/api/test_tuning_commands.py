"""A tuning's name in the commands and in Python: stopping, resuming, showing, serving and removing it."""

import csv
import io
import json
import re
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest

import trainshed
from trainshed import InputError, JobFailedError, JobNotFoundError, get_tuning, list_tunings, submit_tuning, tune
from trainshed.supervisor.runs import removal
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.search import Range, Search, as_text

from support.shed import until

SECRET = "hf_abcdef123456"
# The first trial ends at once. The others save a checkpoint, and wait for the file `go`.
SCRIPT = """
saved = Path(env["SAGEMAKER_BASE_DIR"], "checkpoints/saved")
print("found a checkpoint" if saved.exists() else "from the start")
saved.write_text("1")
print("up")
number = int(env["TRAINING_JOB_NAME"][-3:])
while number > 1 and not os.path.exists(env["GO"]): time.sleep(0.01)
(model / "number").write_text(str(number))
print(f"loss={abs(number - 3)}")
"""
JOB = f"""
entry_point = "train.py"
name = "search"
hyperparameters = {{hf_token = "{SECRET}"}}
metrics = {{loss = 'loss=(\\S+)'}}
[tuning]
objective = "loss"
goal = "minimize"
trials = 4
parallel = 2
seed = 7
ranges = {{rate = {{min = 0.1, max = 0.9}}}}
"""
HANDLERS = """
def model_fn(folder): return open(f"{folder}/number").read()
def transform_fn(model, body, content_type, accept): return model + "\\n", "text/csv"
"""


def start_search(shed, script=SCRIPT):
    """Start the tuning, and wait until its first trial has completed and the next two wait."""
    shed.script(script)
    shed.write("code/job.toml", JOB)
    assert shed.cli("tune", "code", "--detach", "--env", f"GO={shed.work}/go").stdout == "search\n"
    tuning = get_tuning("search")
    until(lambda: tuning.logs().count("] up") == 3, "three trials have started")
    return tuning


def statuses(tuning):
    return [trial.status for trial in tuning.trials]


def attempts(tuning):
    return [job.record.facts.attempt for job in tuning.jobs()]


def kill(processes):
    """Kill the processes as a power cut would, so that none of them sees another end."""
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                action(process)


def test_a_tuning_is_stopped_resumed_shown_served_and_removed_by_short_names(here):
    tuning = start_search(here)
    here.cli("wait", "last", "--timeout", "0", expect=124)
    assert "Still running: search" in here.refused("rm", "search")
    assert "is still running" in here.cli("resume", "search", expect=2).stderr
    assert "search-002, search-003" in here.cli("interrupt", "search", expect=2).stderr
    stopped = here.cli("stop", "sea")
    assert '"sea" is the tuning search' in stopped.stderr
    assert "3 of 4 trials: 1 completed, 2 stopped" in stopped.stdout
    here.cli("wait", "last", expect=130)

    here.write("go")
    here.script("raise SystemExit('edited after the snapshot')")
    resumed = here.cli("resume", "last")
    assert "source has changed since the tuning's snapshot: train.py" in resumed.stderr
    assert sorted(re.findall(r"^search-(\d+)", resumed.stdout, re.MULTILINE)) == ["002", "003", "004"]
    assert (statuses(tuning), attempts(tuning)) == (["Completed"] * 4, [1, 2, 2, 1])
    assert len({trial.values["rate"] for trial in tuning.trials}) == 4
    assert "nothing to resume" in here.cli("resume", "search", expect=2).stderr

    log = here.cli("logs", "search").stdout
    assert re.findall(r"\[(\d+)/algo-1:0\] found a checkpoint", log) == ["002", "003"]
    assert "search-003 ends: loss 0\n" in log
    overview = here.cli("show", "last").stdout
    assert re.search(r"search-003 +Completed +\* 0 +0\.\d+\n", overview)
    shown = here.show("search")
    assert (shown["HyperParameterTuningJobStatus"], len(shown["Trainshed"]["Trials"])) == ("Completed", 4)
    assert shown["BestTrainingJob"] == tuning.describe()["BestTrainingJob"] == shown["Trainshed"]["Trials"][2]
    assert SECRET not in log + overview + json.dumps(shown)
    series = csv.DictReader(io.StringIO(here.cli("show", "search", "--metrics").stdout))
    assert [(row["trial"][-1], row["value"]) for row in series] == [
        ("1", "2.0"),
        ("2", "1.0"),
        ("3", "0.0"),
        ("4", "1.0"),
    ]
    assert re.search(r"search +Completed .* 0\n└ 4 trials; the best is 003\n$", here.cli("list").stdout)
    (listed,) = json.loads(here.cli("list", "--tunings", "--json").stdout)
    assert listed["BestTrainingJob"] == shown["BestTrainingJob"]

    flags = ("--entry-point", here.write("handlers/serve.py", HANDLERS), "--input", here.write("in.csv", "1\n"))
    assert "best trial of search is search-003" in here.cli("predict", "last", *flags, "--output", "out.csv").stderr
    here.write("search/number", "9")
    assert "write tuning:search" in here.cli("predict", "search", *flags, "--output", "path.csv").stderr
    assert [(here.work / name).read_text() for name in ("out.csv", "path.csv")] == ["3\n", "9\n"]

    assert "will not do here" in here.refused("rm", "sea")
    assert "It was the best trial of search" in here.cli("rm", "search-003").stdout
    assert "search-003, the best trial of search, has been removed" in here.refused("report", "search")
    assert (tuning.best, tuning.trials[2].objective) == (None, 0)
    assert here.cli("rm", "search-001", "last").stdout == "Removed search and its 3 trials\n"
    assert not [*here.home.glob("jobs/*"), *here.home.glob("tunings/*"), *list_tunings()]


def test_a_tuning_goes_on_after_a_reboot_and_after_a_killed_tuner(here):
    tuning = start_search(here)
    until(lambda: len(list(here.home.glob("jobs/*/checkpoints/saved"))) == 3, "the checkpoints are published")
    kill(here.processes())
    with closing(sqlite3.connect(here.home / "jobs.db")) as store, store:
        store.execute("DELETE FROM steps WHERE number = 2")  # as if the tuner had not noted that trial yet
    for run in (tuning, *tuning.jobs()):
        run.wait()
    assert (tuning.status, statuses(tuning)) == ("Failed", ["Completed", "Failed", "Failed"])
    values = [trial.values for trial in tuning.trials]

    tuning.resume()
    until(lambda: tuning.logs().count("found a checkpoint") == 2, "both go on")
    kill(here.named("trainshed-tuner"))
    assert tuning.wait() == "Failed"
    assert "Still running: search-002, search-003" in here.refused("rm", "search")

    tuning.resume()  # beside the trials that have outlived their tuner
    here.write("go")
    assert "[004/algo-1:0] loss=1" in here.cli("logs", "search", "--follow").stdout
    assert (tuning.check().best.name, attempts(tuning)) == ("search-003", [1, 2, 2, 1])
    assert [trial.values for trial in tuning.trials[:3]] == values
    assert tuning.trials[3].values not in values


def test_a_trial_stopped_by_hand_stays_so_and_stop_now_reaches_those_that_outlived_the_tuner(here):
    tuning = start_search(here, "signal.signal(signal.SIGTERM, signal.SIG_IGN)" + SCRIPT)
    here.cli("stop", "002", "--now")
    until(lambda: tuning.logs().count("] up") == 4, "the last trial has started")
    kill(here.named("trainshed-tuner"))
    tuning.wait()
    here.cli("stop", "search", "--no-wait")
    assert statuses(tuning) == ["Completed", "Stopped", "Stopping", "Stopping"]
    here.cli("stop", "search", "--now")
    assert statuses(tuning) == ["Completed", "Stopped", "Stopped", "Stopped"]

    tuning.resume()
    until(lambda: tuning.logs().count("] up") == 6, "two trials go on")
    assert attempts(tuning) == [1, 1, 2, 2]
    here.cli("rm", "--force", "search")
    assert trainshed.list_jobs() == []


def test_python_tunes_resumes_a_failed_search_and_finishes_a_removal_that_was_cut_off(here, capsys, monkeypatch):
    script = here.script(
        f"assert os.path.exists('{here.work}/data'), 'no data'; print('loss=' + env['SM_HP_DEPTH'])\nprint('late=7')"
    )
    search = {"objective": "loss", "goal": "maximize", "strategy": "grid", "parallel": 2, "ranges": {"depth": [1, 2]}}
    keys = {"name": "search", "metrics": {"loss": "loss=(.*)"}}
    with pytest.raises(InputError, match='Did you mean "goal"'):
        submit_tuning(script, tuning=search | {"gaol": "maximize"}, **keys)
    tuning = tune(script, tuning=search, **keys)
    assert capsys.readouterr().out.count("no data") == 2
    with pytest.raises(JobFailedError, match="No trial gave a number"):
        tuning.check()
    assert "has no best trial" in here.refused("serve", "search", "--port", "0")

    here.write("data")
    assert tuning.resume().wait() == "Completed"
    assert [(trial.values, trial.objective) for trial in tuning.trials] == [({"depth": 1}, 1), ({"depth": 2}, 2)]
    assert [each.name for each in list_tunings(status="Completed", name="EAR")] == ["search"]
    assert list_tunings(status="Failed") == []

    (here.work / "data").unlink()
    assert tuning.best.resume().wait() == "Failed"
    assert tuning.best.name == "search-001"  # a trial that is resumed by itself counts with its new result
    tuning.best.add_metrics({"loss": "late=(.*)"})
    assert tuning.trials[0].objective == 7

    def fail_at_the_second_trial(paths, clear=removal._clear):
        if paths.folder.name == "search-002":
            raise OSError("cut off")
        clear(paths)

    with monkeypatch.context() as patch:
        patch.setattr(removal, "_clear", fail_at_the_second_trial)
        with pytest.raises(OSError, match="cut off"):
            tuning.remove()
    with pytest.raises(InputError, match="cannot be resumed"):
        tuning.resume()
    tuning.remove()
    with pytest.raises(JobNotFoundError):
        get_tuning("search")
    assert trainshed.list_jobs() == []


@pytest.mark.long
def test_a_trial_that_early_stopping_gave_up_is_not_resumed(here):
    script = here.script(f"""
        number = int(env["SM_HP_NUMBER"])
        print("loss=9" if number == 4 else "loss=1")
        while number > 3 and not os.path.exists("{here.work}/go"): time.sleep(0.01)
        print("loss=1")
    """)
    search = {"objective": "loss", "goal": "minimize", "strategy": "grid", "early_stopping": True}
    search["ranges"] = {"number": {"min": 1, "max": 5}}
    tuning = submit_tuning(script, tuning=search, metrics={"loss": "loss=(.*)"})
    until(lambda: "[005/algo-1:0] loss=1" in tuning.logs(), "the fourth is given up, and the fifth runs")
    tuning.stop()
    assert tuning.wait() == "Stopped"
    here.write("go")
    tuning.resume().check()
    assert (statuses(tuning)[3:], attempts(tuning)[3:]) == (["Stopped", "Completed"], [1, 2])


@pytest.mark.parametrize("stored", [lambda value: value, as_text], ids=["from a job file", "from the API"])
def test_a_resumed_search_learns_from_the_earlier_trials_and_draws_none_of_them_again(stored):
    ranges = {
        "rate": Range(0.0, 1.0),
        "momentum": Range(0.0, 0.99, "reverse_log"),
        "depth": Range(1, 9),
        "layers": [[1], [2, 3], "none"],
    }
    search = Search("loss", "minimize", ranges, "random", 80, seed=1)
    first = Sampler(search)
    earlier = {number: first.ask(number) for number in range(40)}
    noted = {number: {name: stored(value) for name, value in values.items()} for number, values in earlier.items()}

    def rates_after_resume(strategy):
        sampler = Sampler(Search("loss", "minimize", ranges, strategy, 80, seed=1), noted | {40: {"rate": None}})
        for number, values in earlier.items():
            sampler.tell(number, abs(values["rate"] - 0.8))
        return [sampler.ask(number)["rate"] for number in range(41, 46)]

    assert all(0.6 < rate <= 1 for rate in rates_after_resume("bayesian"))
    assert not set(rates_after_resume("random")) & {values["rate"] for values in earlier.values()}
    grid = Sampler(
        Search("loss", "minimize", {"depth": Range(1, 9), "kind": ["a", "b"]}, "grid"), {0: {}, 1: {}, 2: {}}
    )
    assert grid.ask(3) == {"depth": 2, "kind": "b"}
