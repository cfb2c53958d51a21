"""Looking at the page in a browser, as a user does."""

from selenium.common.exceptions import JavascriptException, StaleElementReferenceException
from selenium.webdriver import ActionChains

from support.shed import until


def wait_until_loaded(browser):
    """Wait until the page's scripts have run. Selenium does not, after a script has led to another page."""
    until(lambda: _evaluated(browser, "return document.readyState") == "complete", "the page is loaded")


def _evaluated(browser, script, *arguments):
    """What a script returns, or None if the browser has left the page meanwhile."""
    try:
        return browser.execute_script(script, *arguments)
    except JavascriptException as error:
        if "unloaded" not in error.msg:
            raise
        return None


def shows(browser, text, selector="main"):
    def is_shown():
        try:
            return any(text in element.text for element in browser.find_elements("css selector", selector))
        except StaleElementReferenceException:
            return False

    until(is_shown, f"{selector} shows {text}")


def press(browser, keys):
    wait_until_loaded(browser)
    ActionChains(browser).send_keys(keys).perform()


def curves(browser):
    script = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])"
    return until(lambda: _evaluated(browser, script), "a chart is drawn")


def texts(browser, selector):
    """The text of each element that a selector finds, as of one moment, with its white space made single spaces."""
    script = """
        const found = [...document.querySelectorAll(arguments[0])].map(element => element.innerText);
        return document.readyState === "complete" && {found};
    """
    answer = until(lambda: _evaluated(browser, script, selector), "the page is loaded")
    return [" ".join(text.split()) for text in answer["found"]]


def lists(browser, selector, expected):
    """Wait until the elements that a selector finds have exactly these texts."""
    until(lambda: texts(browser, selector) == expected, f"{selector} shows {expected}")


def click(browser, selector):
    wait_until_loaded(browser)
    browser.find_element("css selector", selector).click()


def cut_off(browser, selector):
    """The texts of those elements that a selector finds which cannot be read whole without scrolling sideways."""
    script = """
        const elements = [...document.querySelectorAll(arguments[0])];
        const isCutOff = (element) => {
            const box = element.getBoundingClientRect();
            if (box.left < 0 || box.right > innerWidth) return true;
            for (let outer = element.parentElement; outer !== document.body; outer = outer.parentElement) {
                const frame = outer.getBoundingClientRect();
                const clips = getComputedStyle(outer).overflow !== "visible";
                if (clips && (box.right > frame.right + 1 || box.bottom > frame.bottom + 1)) return true;
            }
            return false;
        };
        return [elements.length, elements.filter(isCutOff).map((element) => element.innerText)];
    """
    found, cut = browser.execute_script(script, selector)
    assert found, f"nothing is found by {selector}"
    return cut
