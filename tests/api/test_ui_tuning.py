"""Tunings in the web page."""

import json
import sqlite3
from contextlib import closing

from selenium.webdriver import ActionChains

from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, Status
from trainshed.store.database import open_store
from trainshed.store.records import Facts
from trainshed.store.runs import NewRun
from trainshed.tuning.search import Range, Search
from trainshed.tuning.state import Plan
from trainshed.tuning.trials import Trial, trial_name

from support.browser import viewport
from support.pages import click, curves, cut_off, lists, press, shows, texts
from support.shed import until

# The objective is the first of four metrics. Of the six trials the second fails, and the last two wait for a file.
SCRIPT = """
hps = json.loads(env["SM_HPS"])
depth, kind = hps["depth"], hps["kind"]
if (depth, kind) == (1, "<b>odd"):
    raise ValueError("refused " + env["API_KEY"])
score = 5 if (depth, kind) == (3, "<b>odd") else 10 * depth + len(kind)
print(f"score={score} a=1 b=2 c=3")
while depth == 3 and not (Path(env["GATES"]) / kind).exists():
    time.sleep(0.05)
if score == 5:
    print("score=99")
"""
JOB = r"""
entry_point = "train.py"
name = "search"
hyperparameters = {password = "hush-too"}
environment = {API_KEY = "hush-hush"}
metrics = {score = 'score=(\S+)', a = ' a=(\S+)', b = ' b=(\S+)', c = ' c=(\S+)'}
[tuning]
objective = "score"
goal = "maximize"
strategy = "grid"
parallel = 2
[tuning.ranges]
depth = {min = 1, max = 3}
kind = ["sgd", "<b>odd"]
"""


def trials(*numbers):
    return [f"search-{number:03}" for number in numbers]


def plotted(browser, name):
    """The x and y of each trace of this name, in the order of the plots."""
    return [(trace["x"], trace["y"]) for trace in curves(browser) if trace["name"] == name]


def test_a_tuning_is_listed_followed_sorted_compared_and_stopped(shed, browser, site):
    shed.script(SCRIPT)
    shed.write("code/job.toml", JOB)
    shed.cli("tune", "code", "--detach", "--env", f"GATES={shed.work}")
    check_the_list(browser, site)

    browser.get(f"{site}/tunings/search")
    shows(browser, "Maximize score")
    lists(browser, ".trials a.job", trials(4, 3, 1, 5, 6, 2))
    lists(browser, ".objective", ["26", "23", "13", "(33)", "(5)", "\N{EN DASH}"])
    assert texts(browser, "#best") == ["Best trial so far: search-004 score 26 depth 2 kind <b>odd"]
    assert "ValueError: refused ****" in texts(browser, ".cause")[0]
    assert "hush" not in browser.page_source

    browser.execute_script("document.querySelector('.trials a.job').focus()")
    shed.write("sgd")
    lists(browser, ".trials a.job", trials(5, 4, 3, 1, 6, 2))
    assert browser.switch_to.active_element.text == "search-004"
    check_the_plots(browser)
    check_the_orders(browser)

    with viewport(browser, 390, 800):
        browser.refresh()
        assert cut_off(browser, "h1, #stop, dd, figure, .trials :is(a, .badge, code, .objective, .bad)") == []
    browser.execute_script("window.confirm = () => true; document.getElementById('stop').click()")
    shows(browser, "search Stopped", "h1")
    assert shed.show("search-006")["TrainingJobStatus"] == "Stopped"

    click(browser, "input[value=search-001]")
    click(browser, "input[value=search-005]")
    press(browser, "c")
    lists(browser, "tr:has(td.best)", ["score higher is better 13 33 best"])
    browser.get(f"{site}/jobs/search-005/log")
    click(browser, ".parent a")
    shows(browser, "Best trial: search-005")
    check_a_resumed_trial(shed, browser, site)


def check_a_resumed_trial(shed, browser, site):
    """The list keeps what it knows of an ended tuning, but only for as long as that is true."""
    browser.get(site)
    assert texts(browser, ".result") == ["best score 33"]
    shed.write("<b>odd")
    shed.cli("resume", "search-006")
    lists(browser, ".result", ["best score 99"])
    shed.cli("rm", "search-006")
    browser.get(f"{site}/tunings/search")
    shows(browser, "Best trial: search-006 removed")


def check_the_list(browser, site):
    lists(browser, ".runs .name, .runs .result", ["search 6 trials", "best score 26"])
    press(browser, "jx")
    lists(browser, ".trial a.job", trials(6, 5, 4, 3, 2, 1))
    lists(browser, ".trial .result strong", ["score 5", "score 33", "score 26", "score 23", "score 13"])
    assert texts(browser, ".trial:has(.best) a.job") == trials(4)
    assert "hush" not in browser.page_source
    # A tuning that the filter leaves out is still there, for the sake of its trials.
    for parameter, number in (("status=Failed", 2), ("q=003", 3)):
        browser.get(f"{site}/?{parameter}")
        assert texts(browser, "a.job") == ["search", *trials(number)]


def check_the_plots(browser):
    until(lambda: [y for _, y in plotted(browser, "best")] == [[33]] * 3, "all plots have the new best trial")
    assert texts(browser, "figcaption") == ["Best value over time", "depth", "kind"]
    _, by_depth, by_kind = plotted(browser, "trials")
    assert by_depth == ([1, 2, 2, 3], [13, 23, 26, 33])
    assert by_kind == ([0, 0, 1, 0], [13, 23, 26, 33])
    times, best_values = plotted(browser, "best so far")[0]
    assert (times, best_values, best_values[-1]) == (sorted(times), sorted(best_values), 33)
    ticks = browser.find_elements("css selector", "figure:last-child .xtick")
    assert [tick.get_property("textContent") for tick in ticks] == ["sgd", "<b>odd"]
    assert not browser.find_elements("css selector", "b")


def check_the_orders(browser):
    for title, numbers in (
        ("score", (1, 3, 4, 5, 6, 2)),  # trials without a value stay last
        ("depth", (1, 2, 3, 4, 5, 6)),
        ("depth", (5, 6, 3, 4, 1, 2)),
    ):
        browser.find_element("link text", title).click()
        lists(browser, ".trials a.job", trials(*numbers))


def record_a_large_tuning(shed):
    """An ended tuning of 3,000 trials whose jobs are gone. Its values are texts, as the SageMaker API gives them."""
    search = Search("loss", "minimize", {"rate": Range(1e-4, 1.0)}, trials=3000)
    plan = Plan(JobSpec("train.py", encoded_hyperparameters=True), search)
    with open_store(shed.home) as store, store.transaction():
        tuning = store.runs.add(NewRun(Kind.TUNING, "search", plan))
        began = store.runs.with_id(tuning).created_at
        for number in range(1, 3001):
            values = {"rate": json.dumps(number / 3000)}
            loss = 1000 + abs(number - 1234) if number != 1234 else 500
            trial = Trial(trial_name("search", number), values, began, Status.COMPLETED, loss, ended_at=began + number)
            store.runs.set_step(tuning, number, trial)
        store.runs.end(tuning, Phase.COMPLETED, Facts())


def test_thousands_of_trials_are_paged_and_thinned_and_damage_is_named(shed, browser, site):
    record_a_large_tuning(shed)
    browser.get(f"{site}/tunings/search?sort=-hp.rate")
    click(browser, "#next")
    lists(browser, "#pages span", ["51 to 100 of 3,000"])
    assert texts(browser, ".trials tbody .name")[0] == "search-2950 removed"

    until(lambda: len(plotted(browser, "best")) == 2, "both plots are drawn")
    rates, losses = plotted(browser, "trials")[1]
    assert (min(losses), max(losses), max(rates)) == (500, 2766, 1)
    assert texts(browser, "figcaption")[1] == f"rate {len(rates):,} of 3,000 trials"
    assert browser.execute_script("return document.querySelectorAll('.js-plotly-plot')[1].layout.xaxis.type") == "log"
    best = browser.find_element("css selector", "figure:last-child .trace:last-child .point")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", best)
    ActionChains(browser).move_to_element(best).perform()
    until(lambda: browser.find_elements("css selector", ".hovertext"), "the point is named")
    ActionChains(browser).click().perform()
    shows(browser, 'No job is named "search-1234"')

    with closing(sqlite3.connect(shed.home / "jobs.db")) as database, database:
        database.execute("UPDATE jobs SET spec = 'torn'")
    for path in ("/", "/tunings/search"):
        browser.get(site + path)
        shows(browser, "Tuning search is damaged")
    browser.get(f"{site}/tunings/other")
    shows(browser, 'No tuning is named "other"')
