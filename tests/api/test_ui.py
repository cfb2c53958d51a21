"""The web page and the report, in a real browser; and who is let in."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from selenium.webdriver import Keys

from support.browser import serving_ui
from support.pages import curves, press, shows
from support.shed import until

HOSTILE = '</script><img src=x onerror="document.title=1"><b>&amp;%{x}'
LEARNING = """
for step in range(int(sys.argv[2])):
    print(f"step {step} loss={'nan' if step == 3 else 99 if step == 1234 else 1 / (step + 1)}")
"""


def ask(address, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def test_only_the_holder_of_the_token_is_let_in_and_from_no_other_site(shed):
    shed.run("(model / 'weights').write_text('1')")
    with serving_ui(shed) as (address, token):
        for path in ("/", "/?token=guess", "/?token=%C3%A9", "/data/job/log", "/jobs/job/artifacts/model.tar.gz"):
            assert ask(address, path)[0] == 401
        status, headers, _ = ask(address, f"//elsewhere.example/?token={token}&q=a")
        assert (status, headers["Location"]) == (303, "/elsewhere.example/?q=a")
        cookie, bearer = {"Cookie": headers["Set-Cookie"].split(";")[0]}, {"Authorization": f"Bearer {token}"}
        assert ask(address, "/", **cookie)[0] == ask(address, "/", Host="localhost:1", **bearer)[0] == 200
        for host in ("elsewhere.example", "localhost.elsewhere.example", "localhost:x", "a@localhost"):
            assert ask(address, "/", Host=host, **bearer)[0] == 403
        origins = [{}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": address}]
        assert [ask(address, "/jobs/job/stop", "POST", **cookie, **o)[0] for o in origins] == [403, 403, 403, 303]
        model = (shed.home / "jobs/job/output/model.tar.gz").read_bytes()
        assert ask(address, "/jobs/job/artifacts/model.tar.gz", **bearer)[2] == model
        wrong = ("/jobs/absent", "/jobs/job/artifacts/other.tar.gz", "/static/../guard.py", "/?before=x", "/compare")
        assert [ask(address, path, **bearer)[0] for path in wrong] == [404, 404, 404, 400, 400]
        assert "is in use" in shed.cli("ui", "--port", address.rpartition(":")[2], expect=2).stderr


def test_a_job_is_followed_live_and_stopped(shed, browser, site):
    shows(browser, "No jobs yet")
    script = "print('up')\nfor step in range(9999):\n    print(f'loss={step}'); time.sleep(0.1)"
    shed.start(script, "--metric", r"loss=loss=(\S+)")
    shows(browser, "Training", "tr")
    press(browser, "j" + Keys.ENTER)
    drawn = len(curves(browser)[0]["y"])
    until(lambda: len(curves(browser)[0]["y"]) > drawn, "the chart has grown")
    press(browser, "2")
    shows(browser, f"loss={drawn + 50}", "#log")
    browser.execute_script("window.confirm = () => true; document.getElementById('stop').click()")
    shows(browser, "Stopped", "h1")
    assert shed.show()["TrainingJobStatus"] == "Stopped"


def test_jobs_are_found_and_compared_by_keyboard_and_a_spike_survives_thinning(shed, browser, site):
    for name, steps in (("long", 50_000), ("brief", 10), ("other", 1)):
        shed.run(LEARNING, "--hp", f"steps={steps}", "--metric", r"loss=loss=(\S+)", name=name)
    browser.refresh()
    press(browser, "jjx/LON")
    until(lambda: len(browser.find_elements("css selector", "a.job")) == 1, "the list is narrowed")
    browser.find_element("css selector", "input[name=job]").click()
    press(browser, "c")
    brief, long = curves(browser)
    assert (brief["name"], brief["y"][:5]) == ("brief", [1, 1 / 2, 1 / 3, None, 1 / 5])
    assert (len(long["y"]), max(long["y"])) == (2000, 99)
    shows(browser, "steps 10 50000", "tr.differs")
    before = browser.find_element("tag name", "body").value_of_css_property("background-color")
    press(browser, "t")
    browser.refresh()
    assert browser.find_element("tag name", "body").value_of_css_property("background-color") != before
    browser.get(f"{site}/jobs/long/log")
    shows(browser, "step 49999 ", "#log")
    press(browser, "/LOSS=99")
    shows(browser, "1 matching line", "#found")
    browser.find_element("css selector", "#log button").click()
    shows(browser, "step 1235 ", "#log")


def test_users_text_stays_text_in_every_page_and_in_the_report(shed, browser, site):
    script = f"for n in range(3): print({HOSTILE!r}, f'loss={{n}}'); time.sleep(1.1)\nraise ValueError({HOSTILE!r})"
    job = {"entry_point": "train.py", "hyperparameters": {"note": HOSTILE}, "metrics": {HOSTILE: r"loss=(\d)"}}
    shed.script(script)
    shed.cli("run", shed.write("code/job.json", json.dumps(job)), "--name", "job", expect=1)
    shed.cli("report", "job", "--output", "report.html")
    pages = [f"{site}/{path}" for path in ("", "jobs/job", "jobs/job/log", "compare?job=job", f"jobs/{HOSTILE[9:]}")]
    for page in (*pages, (shed.work / "report.html").as_uri()):
        browser.get(page.replace("%", "%25"))
        shows(browser, HOSTILE[9:])
        assert not browser.find_elements("css selector", "img, b")
        assert "Trainshed" in browser.title
    until(lambda: [0, 1, 2] in [curve["y"] for curve in curves(browser)], "the report has drawn the metric")
    shows(browser, "Memory", "figcaption")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
