"""The log's view, in a real browser."""

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from trainshed.core.events import Output
from trainshed.store import log

from support.browser import viewport
from support.pages import click, cut_off, lists, press, shows, texts
from support.shed import until

IN_STAGES = r"""
def write(text, then_wait_for=None):
    os.write(1, text.encode())
    while then_wait_for and not Path(env["GATES"], then_wait_for).exists():
        time.sleep(0.02)

write("up\n\x1b[1;31mOut of\x1b[0m memory: 数据\n")
write("Reading...", "read")
write(f" done on {host}\n\rbar 1/3", "second")
write("\b\b\b\b\b\b\b\rbar 2/3", "third")
write("\rbar 3/3\n")
"""
NUMBERED = r"os.write(1, ''.join(f'line {n}.\n' for n in range(9000)).encode())"
TEXTS = "#log .line:not(.notice) span"


def search(browser, query):
    field = browser.find_element("id", "query")
    field.send_keys(Keys.CONTROL, "a")
    field.send_keys(query or Keys.BACKSPACE)


def holds(browser, expected):
    """Wait until the script's lines are these, in whatever order the hosts have written them."""
    until(lambda: sorted(texts(browser, TEXTS)) == sorted(expected), f"the log holds {expected}")


def numbers(browser):
    return [int(text.removeprefix("line ").removesuffix(".")) for text in texts(browser, TEXTS)]


def test_a_line_in_several_writes_is_one_that_is_found_and_can_be_filtered(shed, browser, site):
    shed.start(IN_STAGES, "--hosts", "2", "--env", f"GATES={shed.work}")
    browser.get(f"{site}/jobs/job/log")
    start = ["up", "Out of memory: 数据"]
    holds(browser, 2 * [*start, "Reading..."])
    read = [*start, *start, "Reading... done on algo-1", "Reading... done on algo-2"]
    for gate, bar in (("read", "bar 1/3"), ("second", "bar 2/3"), ("third", "bar 3/3")):
        (shed.work / gate).touch()
        holds(browser, [*read, bar, bar])

    search(browser, "of MEMORY: 数")
    lists(browser, "#log mark", 2 * ["of memory: 数"])
    search(browser, "g... done")
    lists(browser, "#log mark", 2 * ["g... done"])
    lists(browser, "#found", ["2 matching lines"])

    source = Select(browser.find_element("id", "source"))
    assert [option.text for option in source.options] == ["All hosts and ranks", "algo-1", "algo-2", "rank 0", "rank 1"]
    source.select_by_visible_text("algo-1")
    lists(browser, TEXTS, ["Reading... done on algo-1"])
    search(browser, "")
    source.select_by_visible_text("rank 1")
    of_rank_1 = [*start, "Reading... done on algo-2", "bar 3/3"]
    lists(browser, "#log span", of_rank_1)
    browser.refresh()
    lists(browser, "#log span", of_rank_1)
    lists(browser, "#source :checked", ["rank 1"])
    browser.get(f"{site}/jobs/job/log?host=algo-3")
    shows(browser, 'job has no host "algo-3"')


def test_a_long_log_is_read_around_a_match_and_from_end_to_end(shed, browser, site):
    shed.run(NUMBERED)
    browser.get(f"{site}/jobs/job/log")
    shows(browser, "line 8999.", "#log")
    press(browser, "/line 2345.")
    lists(browser, "#log mark", ["line 2345."])
    lists(browser, "#found", ["1 matching line"])
    click(browser, "#log mark")
    lists(browser, "#log .sought span", ["line 2345."])
    is_in_sight = """
        const row = document.querySelector('.sought').getBoundingClientRect();
        return document.elementFromPoint(row.left + 20, row.top + row.height / 2)?.closest('.sought') != null
    """
    until(lambda: browser.execute_script(is_in_sight), "the marked line is in sight")
    browser.back()
    lists(browser, "#log mark", ["line 2345."])

    # Small entries, of which the view must drop some to take more.
    lines = [Output(1, "algo-1", 0, f"line {n}.\n") for n in range(9000, 13_000)]
    log.append(shed.home / "jobs/job/log.jsonl", lines)
    search(browser, "")
    for scrolling, goal in (("0", 9000), ("log.scrollHeight", 12_999)):

        def has_arrived(scrolling=scrolling, goal=goal):
            browser.execute_script(f"log.scrollTop = {scrolling}")
            shown = numbers(browser)
            assert shown == list(range(shown[0], shown[-1] + 1))
            return goal in shown

        until(has_arrived, f"line {goal} is shown")
        if goal == 9000:
            assert 12_999 not in numbers(browser)


def test_a_very_long_line_is_searched_whole_and_a_narrow_screen_goes_to_the_text(shed, browser, site):
    shed.run("print('x' * 3_000_000 + 'needle' + 'y' * 2_000_000)")
    with viewport(browser, 390, 800):
        browser.get(f"{site}/jobs/job/log")
        lists(browser, TEXTS, ["x" * 4000 + "… (5,000,006 characters)"])
        assert browser.find_element("css selector", TEXTS).rect["width"] > 330
        assert cut_off(browser, "#log-tools > :not([hidden]), #log") == []
        search(browser, "xneedley")
        lists(browser, "#log mark", ["xneedley"])
