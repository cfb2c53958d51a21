"""Choosing and comparing jobs in the web page, and every view on a narrow screen."""

import re

import pytest

from trainshed.store.database import open_store

from support.browser import viewport
from support.pages import click, cut_off, lists, press, shows, texts

LONG_NAME = "net" + "x" * 60
CAUSE = "ValueError: Input X contains NaN, and this estimator does not accept missing values"
SCRIPT = f"""
print("loss=0.5"); print("loss=0.00012345")
if "--fail" in sys.argv:
    raise ValueError({CAUSE.removeprefix("ValueError: ")!r})
"""
METRIC = ("--metric", r"loss=loss=(\S+)")
LINES_OF_NUMBERS = """
    const numbers = [...document.querySelectorAll('#table code')].filter(code => !isNaN(code.innerText));
    return numbers.map(code => code.getClientRects().length);
"""


def run_two_jobs(shed):
    """`net-a`, and a job with a long name that differs in all but its hyperparameters, and fails."""
    shed.write("old/rows.csv", "1")
    shed.write("new/rows.csv", "2")
    same = (*METRIC, "--hp", "rate=0.00031234567890123456")
    shed.run(SCRIPT, *same, "--channel", "train=old", "--env", "MODE=fast", name="net-a")
    script = shed.script(SCRIPT + "print('<b>changed</b>')\n")
    flags = ("--channel", "train=new", "--env", "MODE=exact", "--", "--fail")
    shed.cli("run", script, "--name", LONG_NAME, *same, *flags, expect=1)
    with open_store(shed.home) as store:  # as if the package had been upgraded between the two
        job = store.jobs.get("net-a")
        job.facts.version_lines = job.facts.version_lines.replace(f"pytest {pytest.__version__}", "pytest 0.1")
        store.runs.set_facts(job.id, job.facts)


def test_jobs_stay_chosen_and_all_that_differs_is_shown_on_any_screen(shed, browser, site):
    run_two_jobs(shed)
    shed.run("", name="other")
    browser.refresh()
    lists(browser, ".tabs a", ["All 3", "Completed 2", "Failed 1"])
    press(browser, "/NET")
    lists(browser, ".tabs a", ["All 2", "Completed 1", "Failed 1"])

    click(browser, "input[value=net-a]")
    click(browser, "#tab-Failed")
    lists(browser, "a.job", [LONG_NAME])
    click(browser, f"input[value={LONG_NAME}]")
    click(browser, "#compare .primary")
    shows(browser, "2 jobs, side by side")
    differences = texts(browser, "tr.differs")
    assert f"channels.train.source {shed.work}/old {shed.work}/new" in differences
    assert "environment.MODE fast exact" in differences
    assert 'args \N{EN DASH} ["--fail"]' in differences
    assert f"pytest 0.1 {pytest.__version__}" in differences
    assert texts(browser, ".diff .added") == ["+print('<b>changed</b>')"]

    browser.back()
    lists(browser, "#compare .primary", ["Compare 2"])
    assert browser.find_element("css selector", f"input[value={LONG_NAME}]").is_selected()
    click(browser, "#compare [type=reset]")
    lists(browser, "#compare .primary", ["Compare"])
    check_narrow_views(browser, site)


def check_narrow_views(browser, site):
    must_be_whole = {
        "/": "a.job, .badge, .bad, .pair, .tabs a",
        f"/jobs/{LONG_NAME}": "h1, .badge, .failure h3, code",
        f"/jobs/{LONG_NAME}/profile": "h1, .badge, .tabs a",
        f"/compare?job=net-a&job={LONG_NAME}": "h1, h2, summary, tbody th span",
    }
    with viewport(browser, 390, 800):
        for path, selector in must_be_whole.items():
            browser.get(site + path)
            assert cut_off(browser, selector) == [], path
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 390, path
        assert set(browser.execute_script(LINES_OF_NUMBERS)) == {1}
        browser.get(site)
        (cause,) = texts(browser, ".bad")
        assert re.fullmatch(rf"train\.py:\d+: {CAUSE}", cause)
