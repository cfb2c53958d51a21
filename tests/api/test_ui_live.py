"""The web page updates in place, and says why when it cannot."""

from urllib.parse import urlsplit

from support.browser import serving_ui, viewport
from support.pages import lists, shows, texts
from support.shed import until

COUNTING = """
print("up")
step = 0
while not Path(env["GATE"]).exists():
    step += 1
    print(f"fixed=42 step={step}")
    time.sleep(0.1)
"""
METRICS = ("--metric", r"fixed=fixed=(\d+)", "--metric", r"step=step=(\d+)")


def wait_for_change(browser, selector):
    before = texts(browser, selector)
    until(lambda: texts(browser, selector) != before, f"{selector} has changed")


def test_an_update_keeps_the_focus_the_scroll_position_and_the_selection(shed, browser, site):
    gate = shed.work / "gate"
    wide = ("--hp", "seed=123456789012345678901234567890")
    shed.run("", *wide, name="other")
    shed.start(COUNTING, *METRICS, *wide, "--env", f"GATE={gate}")

    with viewport(browser, 390, 800):
        browser.get(f"{site}/compare?job=job&job=other")
        browser.execute_script("document.querySelector('#table a').focus(); table.scrollLeft = 60")
        wait_for_change(browser, "#table")
        assert browser.execute_script("return [document.activeElement.innerText, table.scrollLeft]") == ["job", 60]

    browser.get(f"{site}/jobs/job")
    shows(browser, "The script is running")
    shows(browser, "42", ".figures dd")
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('.figures dd'))")
    wait_for_change(browser, ".figures dd")
    gate.touch()
    shows(browser, "Completed", "h1")
    assert "The script is running" not in texts(browser, "main")[0]
    assert browser.execute_script("return getSelection().toString()") == "42"


def test_the_page_tells_a_server_that_is_gone_from_a_new_token_and_a_removed_job(shed, browser):
    shed.start(COUNTING, "--env", f"GATE={shed.work / 'never'}")
    with serving_ui(shed) as (address, token):
        browser.get(f"{address}/jobs/job?token={token}")
        assert texts(browser, "#trouble") == [""]
    shows(browser, "The server does not answer", "#trouble")
    with serving_ui(shed, urlsplit(address).port) as (_, token):
        shows(browser, "a new token", "#trouble")
        browser.execute_script("fetch(`/?token=${arguments[0]}`)", token)  # as when it is opened in another tab
        lists(browser, "#trouble", [""])
        shed.cli("rm", "job", "--force")
        shows(browser, "This job has been removed", "#trouble")
        assert not any(button.is_displayed() for button in browser.find_elements("id", "stop"))
        browser.get("about:blank")
