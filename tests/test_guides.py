"""The guides, followed as a reader would: save each file, type each command, and see the output that is shown."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support import sdk
from support.cluster import ADDRESS
from support.shed import REPOSITORY

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

GUIDES = REPOSITORY / "docs/guides"
SHOWN_HOME = "~/.local/share/trainshed"
NEXT_COMMAND = "=== the next command ==="


def save_files(shed, guide):
    text = (GUIDES / guide).read_text()
    for name, content in re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        shed.write(name, content)


def steps(guide):
    """Each command of the guide, with the lines of output below it."""
    blocks = re.findall(r"```console\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)
    found = []
    for line in "".join(blocks).splitlines():
        if line.startswith("$ "):
            found.append((line.removeprefix("$ "), []))
        elif line != "...":
            found[-1][1].append(line)
    return found


def steady(line):
    """The line without what differs from run to run: times, addresses, far decimals and the width of columns."""
    line = re.sub(r"\d{4}-\d\d-\d\d [\d:]+|[\d.]+ s\b|\d+(\.\d+){3}", " ", line)
    line = re.sub(r"(\.\d{3})\d+", r"\1", line)
    return " ".join(line.split())


def follow(shed, guide, inside=(), prelude=""):
    """Type the guide's commands into one shell, which `inside` starts."""
    save_files(shed, guide)
    shed.use_index()
    guide_steps = steps(guide)
    assert guide_steps
    script = prelude + f"\necho {NEXT_COMMAND}\n".join(command for command, _ in guide_steps)
    program, *arguments = (*inside, "bash", "-ec", f"exec 2>&1\n{script}")
    said = shed.cli(*arguments, program=program).stdout.replace(str(shed.home), SHOWN_HOME)
    for (command, shown), output in zip(guide_steps, said.split(NEXT_COMMAND), strict=True):
        seen = [steady(line) for line in output.splitlines()]
        missing = [line for line in shown if steady(line) not in seen]
        assert not missing, f"$ {command}\n{output}"


def test_a_first_job(shed):
    follow(shed, "first-job.md")


@pytest.mark.long
def test_moving_a_notebook(shed):
    if not shed.private:
        pytest.skip("the SDK is run only in a network namespace")
    shed.use_index()
    shed.run("", "--framework", "sklearn==1.2.1", name="builds")  # while an index is in reach
    shed.cli("rm", "builds")
    save_files(shed, "first-job.md")
    commands = sdk.environment(shed.cache, "sdk2")
    loopback_up = [sys.executable, str(Path(__file__).parent / "support/machines.py"), "link", "lo", "up"]
    shed.env |= {"PATH": f"{commands}:{shed.env['PATH']}", "SAGEMAKER_SUPPRESS_V2_WARNING": "1"}
    prelude = f"{shlex.join(loopback_up)}\ntrap 'trainshed server --stop' ERR\n"
    follow(shed, "from-sagemaker.md", ("unshare", "--map-root-user", "--net"), prelude)


@pytest.mark.long
def test_going_to_a_cluster(ray_shed, cluster):
    cluster.lend(ray_shed, "--framework", "pytorch")
    ray_shed.env["RAY_ADDRESS"] = ADDRESS
    follow(ray_shed, "to-a-cluster.md")
