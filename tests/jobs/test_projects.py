"""Requirements from a uv.lock, from a script's inline metadata, and by their place in the job."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from trainshed.core.errors import InputError
from trainshed.core.reporter import SILENT
from trainshed.runtimes import declared_needs, interpreters, uv_locks
from trainshed.runtimes.requirements import Requirements

from support.shed import reports
from support.wheels import make_wheel, with_wheels

PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.8"
dependencies = ["beta"]

[dependency-groups]
dev = ["linter"]
"""


def test_a_project_gets_its_locked_versions_until_its_lock_is_stale(shed):
    wheels = with_wheels(shed)
    make_wheel(wheels, "linter", "1.0")
    shed.write("code/pyproject.toml", PROJECT)
    lock = [find_uv_bin(), "lock", "--offline", "--no-cache", "--no-index", f"--find-links={wheels}"]
    subprocess.run([*lock, f"--python={sys.executable}"], cwd=shed.work / "code", check=True)
    make_wheel(wheels, "alpha", "3.0")
    script = "import alpha, beta, importlib.util as u; report([alpha.version, bool(u.find_spec('linter'))])"
    assert shed.report(script) == ["2.0", False]
    shed.write("code/pyproject.toml", PROJECT.replace('["beta"]', '["beta", "alpha<2"]'))
    assert "asks for alpha<2, which uv.lock does not have" in shed.refused("run", "code/train.py")


def test_a_script_gets_what_its_inline_metadata_names(shed):
    with_wheels(shed)
    header = '# /// script\r\n# requires-python = ">=3.8"\r\n# dependencies = [\r\n#   "alpha<2",\r\n# ]\r\n# ///\r\n'
    shed.write("code/train.py", f"\ufeff{header}import alpha; print('has', alpha.version)".encode())
    assert "has 1.0" in shed.cli("run", "code/train.py").stdout


@pytest.mark.parametrize(
    ("comments", "words"),
    [
        (['dependencies = ["alpha"]'], "do not end with"),
        (['dependencies = "alpha"', "///"], "is not valid"),
        (['dependencies = ["--index-url=x"]', "///"], "which is not a requirement"),
        (["dependancies = []", "///"], 'unknown key "dependancies"'),
        (['requires-python = "3.11"', "///"], "Write it like"),
        (["[tool.uv.sources]", 'alpha = { path = "." }', "///"], "tool.uv.sources"),
    ],
)
def test_bad_inline_metadata_is_refused(comments, words, tmp_path):
    (tmp_path / "t.py").write_text("".join(f"# {line}\n" for line in ["/// script", *comments]) + "pass")
    with pytest.raises(InputError, match=words):
        declared_needs.of_script(tmp_path / "t.py", SILENT)


def test_requires_python_chooses_among_the_frameworks_pythons(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreters, "installed", lambda _: iter([]))

    def chosen(required, framework):
        (tmp_path / "t.py").write_text(f'# /// script\n# requires-python = "{required}"\n# ///')
        return declared_needs.python_for(declared_needs.of_script(tmp_path / "t.py", SILENT), framework, SILENT)

    assert chosen(">=3.7", None) is None
    assert chosen("<3.11", "tensorflow==2.15") == "3.10"
    with pytest.raises(InputError, match=r"requires Python >=3.12, and tensorflow==2.15 runs on 3.9 to 3.11"):
        chosen(">=3.12", "tensorflow==2.15")


def test_requirements_name_files_by_their_place_in_the_job(local_shed):
    wheels = with_wheels(local_shed)
    work = local_shed.work
    lines = [
        f"/opt/ml/code/libs/{make_wheel(work / 'code/libs', 'one', '1.0').name}",
        f"two @ file:///opt/ml/code/libs/{make_wheel(work / 'code/libs', 'two', '1.0').name}",
        "-f /opt/ml/code/links",
        "-r /opt/ml/code/more.txt",
        f"/opt/ml/input/data/libs/{make_wheel(work / 'libs', 'four', '1.0').name}",
    ]
    make_wheel(work / "code/links", "three", "1.0")
    shutil.rmtree(wheels)
    del local_shed.env["PIP_FIND_LINKS"]
    local_shed.write("code/more.txt", "three")
    local_shed.write("code/requirements.txt", "\n".join(lines))
    ran = local_shed.run("import one, two, three, four; report(four.version)", "--channel", "libs=libs")
    assert reports(ran.stdout) == {"algo-1": "1.0"}


def test_a_models_requirements_name_files_in_its_archive(tmp_path):
    wheel = make_wheel(tmp_path / "code/libs", "one", "1.0")
    (tmp_path / "code/requirements.txt").write_text(f"/opt/ml/model/code/libs/{wheel.name}")
    requirements = Requirements([f"-r {tmp_path}/code/requirements.txt"], tmp_path / "code")
    assert [line.strip() for line in requirements.lines] == [wheel.as_uri()]


def test_a_locks_default_index_is_left_to_pips_settings_and_the_others_are_named():
    places = ["https://default.example/simple"] * 2 + ["https://own.example/simple/"] * 3 + ["https://c.example", "w"]
    lock = {"package": [{"source": {"registry": place}} for place in places] + [{"source": {"virtual": "."}}]}
    project = {"tool": {"uv": {"index": [{"url": "https://own.example/simple"}]}}}
    assert uv_locks._index_options(project, lock) == [
        "--extra-index-url https://c.example",
        "--extra-index-url https://own.example/simple/",
        "-f w",
    ]
