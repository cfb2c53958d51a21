"""Looking at the page in a browser, as a user does."""

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains

from support.shed import until


def shows(browser, text, selector="main"):
    def is_shown():
        try:
            return any(text in element.text for element in browser.find_elements("css selector", selector))
        except StaleElementReferenceException:
            return False

    until(is_shown, f"{selector} shows {text}", 20)


def press(browser, keys):
    ActionChains(browser).send_keys(keys).perform()


def curves(browser):
    script = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])"
    return until(lambda: browser.execute_script(script), "a chart is drawn", 30)


def texts(browser, selector):
    """The text of each element that a selector finds, as of one moment, with its white space made single spaces."""
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def lists(browser, selector, expected):
    """Wait until the elements that a selector finds have exactly these texts."""
    until(lambda: texts(browser, selector) == expected, f"{selector} shows {expected}")


def click(browser, selector):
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
