"""The fixtures of the tests that use a browser."""

import pytest

from support.browser import firefox, serving_ui


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """One Firefox for all tests, which run in a row on one worker."""
    with firefox(tmp_path_factory.mktemp("firefox")) as running:
        yield running


@pytest.fixture
def site(shed, browser):
    """The address of `trainshed ui`, which the browser has been let into."""
    with serving_ui(shed) as (address, token):
        browser.get(f"{address}/?token={token}")
        yield address
        browser.get("about:blank")
