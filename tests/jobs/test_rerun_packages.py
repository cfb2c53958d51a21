"""`rerun` keeps a job's versions only while its code asks for the same, and keeps the note on its framework."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from trainshed.client import rerun, submission
from trainshed.client.api import get_job, load_spec
from trainshed.client.resolver import STAND_IN
from trainshed.core.reporter import SILENT
from trainshed.runtimes import declared_needs

from support.wheels import make_wheel, with_wheels

PYTHON = "{}.{}".format(*sys.version_info)
SCRIPT = "import alpha; print('has', alpha.version)\n"
PROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = ["alpha"]\n'


def with_metadata(line):
    return f"# /// script\n# {line}\n# ///\n{SCRIPT}"


def planned(shed, *, latest_code=True, **settings):
    return rerun.plan_rerun(get_job("job").record, shed.home, settings, SILENT, latest_code=latest_code)


def test_the_latest_code_gets_the_versions_of_a_new_lock(shed):
    wheels = with_wheels(shed)
    shed.write("code/pyproject.toml", PROJECT)
    lock = [find_uv_bin(), "lock", "--upgrade", "--offline", "--no-cache", "--no-index", f"--find-links={wheels}"]
    subprocess.run([*lock, f"--python={sys.executable}"], cwd=shed.work / "code", check=True)
    script = shed.write("code/train.py", SCRIPT)
    assert "has 2.0" in shed.cli("run", script, "--name", "job", "--python", PYTHON).stdout
    make_wheel(wheels, "alpha", "3.0")
    subprocess.run([*lock, f"--python={sys.executable}"], cwd=shed.work / "code", check=True)
    assert "has 3.0" in shed.cli("rerun", "job", "--latest-code").stdout


def test_versions_are_kept_until_the_metadata_or_an_included_file_changes(here):
    with_wheels(here)
    old = with_metadata('dependencies = ["alpha<2"]')
    new = with_metadata('dependencies = ["alpha>=2"]')
    here.write("code/other.py", new)
    here.write("code/requirements.txt", "-r more.in\n")
    here.write("code/more.in", "alpha\n")
    assert "has 1.0" in here.cli("run", here.write("code/train.py", old), "--name", "job", "--python", PYTHON).stdout

    here.write("code/train.py", f"{old}print('an edit')\n")
    assert "alpha 1.0" in planned(here).origin.version_lines
    assert not planned(here, latest_code=False, entry_point="other.py").origin.version_lines
    here.write("code/more.in", "alpha\nbeta\n")
    assert not planned(here).origin.version_lines
    assert "alpha 1.0" in planned(here, latest_code=False).origin.version_lines

    here.write("code/more.in", "alpha\n")
    here.write("code/train.py", new)
    assert "has 2.0" in here.cli("rerun", "job", "--latest-code").stdout


@pytest.mark.long
def test_a_python_that_the_script_chose_is_chosen_again(here, monkeypatch):
    here.write("code/train.py", '# /// script\n# requires-python = ">=3.8"\n# ///\n')
    here.cli("run", "code/train.py", "--name", "job", "--python", PYTHON)
    here.write("code/train.py", '# /// script\n# requires-python = ">=3.9"\n# ///\n')
    assert planned(here).spec.python == PYTHON
    monkeypatch.setattr(declared_needs, "python_for", lambda *_: PYTHON)
    assert planned(here).spec.python is None
    assert planned(here, python=PYTHON).spec.python == PYTHON


def test_the_note_on_a_replaced_version_stays_with_that_version(here):
    note = f"{STAND_IN}pytorch 0.4 is older than Trainshed supports"
    submission.submit(load_spec(here.script(""), name="job"), SILENT, submission.Origin(warnings=[note]))
    here.cli("wait", "job")
    said = here.cli("rerun", "job", "--name", "again")
    assert note in said.stdout + said.stderr
    assert here.show("again")["Trainshed"]["FrameworkNote"] == note
    assert planned(here).origin.warnings == [note]
    assert planned(here, framework="pytorch").origin.warnings == []
