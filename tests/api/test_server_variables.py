"""What the server's jobs get of the shells that use it."""

import re

from trainshed.aws_api import shell_variables

from support import api
from support.shed import REPOSITORY, reports


def test_a_job_gets_no_shells_variables_but_the_pip_settings_of_the_latest(shed):
    shed.env |= {"TRACKER_KEY": "first", "PIP_RETRIES": "1", "PIP_TIMEOUT": "11"}
    with api.Server(shed) as server:
        del shed.env["PIP_TIMEOUT"]
        shed.cli("exec", "--", "true", env={"TRACKER_KEY": "second", "PIP_RETRIES": "2"})
        script = "report([env.get(name) for name in ('TRACKER_KEY', 'PIP_TIMEOUT', 'PIP_RETRIES', 'OWN')])"
        server.sagemaker.create_training_job(**server.request(script, Environment={"OWN": "given"}))
        shed.cli("wait", "job")
    assert reports(shed.cli("logs", "job").stdout)["algo-1"] == [None, None, "2", "given"]


def test_every_switch_in_the_manual_reaches_the_servers_jobs():
    manual = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    switches = dict.fromkeys(re.findall(r"(TRAINSHED_\w+)=(?:on|off)\b", manual), "on")
    assert "TRAINSHED_OPEN_SYSTEM" in switches
    assert shell_variables.passed_on(switches) == switches
