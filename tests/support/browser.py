"""A real browser, Firefox, that can reach nothing but loopback; and `trainshed ui` to point it at."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.shed import REPOSITORY

# Any other address goes to a proxy that is not there. Firefox never sends loopback's to one.
_OFFLINE = {"network.proxy.type": 1, "network.proxy.failover_direct": False, "network.proxy.allow_bypass": False}
_OFFLINE |= {f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")}
_OFFLINE |= {f"network.proxy.{kind}_port": 9 for kind in ("http", "ssl")}
_OFFLINE |= {"network.dns.disabled": True, "network.connectivity-service.enabled": False}


@contextmanager
def firefox(home):
    from selenium import webdriver

    folder = REPOSITORY / ".cache/browser/bin"
    path = os.pathsep.join(map(str, (folder / "FirefoxApp", folder, os.environ["PATH"])))
    program, driver = (shutil.which(name, path=path) for name in ("firefox", "geckodriver"))
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver, which `make test` installs")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    for name, value in _OFFLINE.items():
        options.set_preference(name, value)
    libraries = {"LD_LIBRARY_PATH": str(folder.with_name("lib"))} if program.startswith(str(folder)) else {}
    service = webdriver.FirefoxService(driver, env=os.environ | libraries | {"HOME": str(home)})
    with webdriver.Firefox(options, service) as browser:
        browser.set_window_size(1280, 900)
        yield browser


@contextmanager
def serving_ui(shed):
    """Yields the server's address, and its token."""
    with shed.popen("ui", "--port", "0", stderr=subprocess.STDOUT) as server:
        try:
            yield server.stdout.readline().strip().split("/?token=")
        finally:
            server.terminate()
        assert "Traceback" not in (complaints := server.stdout.read()), complaints
