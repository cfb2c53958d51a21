"""Imports are half of an empty job's time, so its processes load only what it needs."""

import re
import sys

import platformdirs
import pytest

from trainshed.system import paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are the processes forks of the command")

LIBRARIES = {"click", "isal", "msgspec"}
SLOW_STANDARD_MODULES = """
    argparse asyncio concurrent configparser dataclasses email http importlib.metadata logging multiprocessing
    random ssl tempfile tomllib traceback zipfile
""".split()  # noqa: SIM905
UNUSED_PARTS = r"""(?x)
    trainshed\.(aws_api|images|inference|operations|pipelines|remote|tuning|ui)\b.*
    | .*(containers|image_host|image_rules|image_checks|job_image|builder|channels\.delivery|transfers\.s3)
"""
MOST_OWN_MODULES = 220  # each costs about a thousandth of the job


def test_an_empty_job_loads_little(shed):
    shed.run("", name="builds-the-environment")
    said = shed.run("", env={"PYTHONVERBOSE": "1"}).stderr
    said += (shed.home / "jobs/job/supervisor.err").read_text()  # the agent writes there too
    after_pythons_start = said.partition("import 'trainshed' ")[2]
    modules = set(re.findall(r"(?m)^import '([\w.]+)'", after_pythons_start))
    own = {name for name in modules if name.startswith("trainshed.")}
    assert "trainshed.agent.preparation" in own

    assert {name.partition(".")[0] for name in modules - own} - sys.stdlib_module_names == LIBRARIES
    assert not modules.intersection(SLOW_STANDARD_MODULES)
    assert not [name for name in own if re.fullmatch(UNUSED_PARTS, name)]
    assert len(own) <= MOST_OWN_MODULES


def test_the_usual_folders_are_found_without_platformdirs_and_are_the_same(tmp_path, monkeypatch):
    for name in ("TRAINSHED_HOME", "TRAINSHED_CACHE", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    usual = (platformdirs.user_data_path("trainshed"), platformdirs.user_cache_path("trainshed"))
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert (paths.home(), paths.cache()) == usual
