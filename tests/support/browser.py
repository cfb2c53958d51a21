"""A real browser, Firefox, that can reach nothing but loopback; and `trainshed ui` to point it at."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.shed import REPOSITORY

# Any other address goes to a proxy that is not there. Firefox never sends loopback's to one.
_OFFLINE = {
    "network.proxy.type": 1,  # as set here
    "network.proxy.http": "127.0.0.1",
    "network.proxy.http_port": 9,
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.ssl_port": 9,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.connectivity-service.enabled": False,
}


@contextmanager
def firefox(home):
    """Start a headless Firefox with this home folder, and yield Selenium's driver of it."""
    from selenium import webdriver  # slow to import, and few tests need it

    folder = REPOSITORY / ".cache/browser/bin"
    path = os.pathsep.join(map(str, (folder / "FirefoxApp", folder, os.environ["PATH"])))
    program = shutil.which("firefox", path=path)
    driver = shutil.which("geckodriver", path=path)
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver, which `make test` installs")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    options.enable_bidi = True  # for `viewport`
    for name, value in _OFFLINE.items():
        options.set_preference(name, value)
    variables = os.environ | {"HOME": str(home)}
    if program.startswith(str(folder)):  # the one that `make test` has installed brings its own libraries
        variables["LD_LIBRARY_PATH"] = str(folder.with_name("lib"))
    service = webdriver.FirefoxService(driver, env=variables)
    with webdriver.Firefox(options, service) as browser:
        browser.set_window_size(1280, 900)
        yield browser


@contextmanager
def viewport(browser, width, height):
    """Give pages exactly this size in the block. Firefox makes no window narrower than 500 px."""
    tab = browser.current_window_handle
    browser.browsing_context.set_viewport(context=tab, viewport={"width": width, "height": height})
    try:
        assert browser.execute_script("return innerWidth") == width
        yield
    finally:
        browser.browsing_context.set_viewport(context=tab, viewport=None)


@contextmanager
def serving_ui(shed, port=0):
    """Run `trainshed ui`, and yield its address and its token."""
    with shed.popen("ui", "--port", str(port), stderr=subprocess.STDOUT) as server:
        try:
            yield server.stdout.readline().strip().split("/?token=")
        finally:
            server.terminate()
        complaints = server.stdout.read()
        assert "Traceback" not in complaints, complaints
