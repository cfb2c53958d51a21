"""The charts of metrics and the profile's view, in a real browser."""

import pytest

from trainshed.store.database import open_store
from trainshed.store.records import MetricPoint

from support.pages import click, curves, lists, press, shows, texts
from support.shed import REPOSITORY, until

LOSS = ("--metric", r"loss=loss=(\S+)")
# Rank 1 is worse by 2 throughout, has the only spike, and prints its last value after rank 0 has.
TWO_RANKS = """
rank = int(host[-1]) - 1
for step in range(5000):
    print(f"loss={9 if (rank, step) == (1, 1234) else 2 * rank + 1 - step / 20_000}")
while rank and not Path(env["GATE"]).exists():
    time.sleep(0.02)
print(f"loss={2 * rank + 0.525}")
print("up")
"""


def drawn(browser, count):
    """The curves by their names, once there are so many."""
    until(lambda: len(curves(browser)) == count, f"{count} curves are drawn")
    return {curve["name"]: curve for curve in curves(browser)}


def test_each_rank_is_named_and_thinned_on_its_own_and_one_ends_in_the_final_value(shed, browser, site):
    shed.start(TWO_RANKS, "--hosts", "2", *LOSS, "--env", f"GATE={shed.work / 'gate'}")
    (shed.work / "gate").touch()
    shed.cli("wait", "job")
    browser.get(f"{site}/jobs/job")
    first, second = (drawn(browser, 2)[name] for name in ("rank 0", "rank 1"))
    assert max(len(first["y"]), len(second["y"])) <= 2000
    assert (first["y"][-1], max(first["y"])) == (0.525, 1)
    assert (second["y"][-1], min(second["y"])) == (2.525, 2.525)
    assert second["x"][second["y"].index(9)] == 1235
    lists(browser, "figcaption", ["loss final 2.525, from rank 1"])
    lists(browser, ".figures dd", ["2.525 rank 1"])
    lists(browser, ".legend button", ["rank 0", "rank 1"])
    click(browser, ".legend button")
    until(lambda: [curve["visible"] for curve in curves(browser)] == [False, True], "rank 0 is hidden")

    shed.run("print('loss=3 loss=2')", *LOSS, name="single")
    browser.get(f"{site}/compare?job=job&job=single")
    assert {name: curve["y"][-1] for name, curve in drawn(browser, 2).items()} == {"job, rank 1": 2.525, "single": 2}
    lists(browser, ".legend button", ["job, rank 1", "single"])


def test_many_ranks_are_all_drawn_and_attempts_are_set_apart(shed, browser, site):
    shed.run("", *LOSS)
    points = [
        MetricPoint("loss", 100 * attempt + 10 * step + rank, 1, "algo-1", rank, attempt)
        for attempt, ranks in ((1, 12), (2, 10))
        for step in range(2)
        for rank in range(ranks)
    ]
    with open_store(shed.home) as store:
        store.metrics.add(store.jobs.get("job").id, points)
    browser.get(f"{site}/jobs/job")
    by_name = drawn(browser, 12)
    assert by_name["rank 9"]["y"] == [109, 119, None, 209, 219]
    assert by_name["rank 11"]["y"] == [111, 121]
    lists(browser, "figcaption", ["loss final 219, from rank 9"])
    lists(browser, ".legend button", ["rank 9", "the other ranks"])
    shows(browser, "attempt 2", ".annotation")


@pytest.mark.index
@pytest.mark.timeout(900)
def test_the_profile_of_a_pytorch_job_shows_its_finding_its_steps_and_its_resources(shed, browser, site):
    shed.use_index()
    settings = ("--hp=kind=torch", "--hp=cause=slow_reads", "--hp=steps=140", "--hp=width=32")
    shed.cli("run", REPOSITORY / "benchmarks/ranks/planted.py", "--name", "job", "--framework", "pytorch", *settings)
    browser.get(f"{site}/jobs/job")
    press(browser, "3")
    shows(browser, "Where a step's time goes")
    shows(browser, "The input holds it back", ".finding")
    assert texts(browser, "tbody th, tbody td")[:3] == ["0 algo-1", "", "138"]
    assert browser.find_element("css selector", ".card > .bar .input_s").rect["width"] > 0
    for caption in ("Steps a second", "CPU cores", "Memory MB"):
        shows(browser, caption, "figcaption")
    memory = """
        const figure = [...document.querySelectorAll('figure')].find((each) => each.innerText.startsWith('Memory'));
        return figure.querySelector('.js-line') && figure.querySelector('.js-plotly-plot').data
    """
    (curve,) = until(lambda: browser.execute_script(memory), "the memory is drawn")
    assert curve["name"] == "rank 0"
    assert max(curve["y"]) > 100  # MB, which PyTorch alone takes
