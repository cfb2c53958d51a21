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
