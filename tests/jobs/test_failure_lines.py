"""A failure's cause names the user's own file and line. In each script here, a comment marks that line."""

import subprocess
import sys
import textwrap
from html import unescape
from urllib.request import Request, urlopen

import pytest

import trainshed
from trainshed.core import wire
from trainshed.core.failure import Crash, Failure, FailureKind, SourceLine
from trainshed.diagnosis.endings import Ending, diagnose
from trainshed.system.paths import JOB_RUNTIME

from support.browser import serving_ui
from support.shed import repeated_in

MARK = "# here"
HELPER = """\
    import json

    def read_settings(text):
        return json.loads(text)  # here
"""
CALLS_HELPER = "from lib.settings import read_settings\nread_settings('{')"
BAD_JSON = "json.decoder.JSONDecodeError: Expecting"

# The name of each case, with its train.py and how the failure's message begins.
CASES = {
    "a library raises": (CALLS_HELPER, BAD_JSON),
    "a module fails as it is imported": ("import lib.broken", "ZeroDivisionError"),
    "a module is missing": ("pass\nimport no_such_module  # here", "ModuleNotFoundError"),
    "a syntax error": ("pass\ndef broken(:  # here", "SyntaxError"),
    "a syntax error in a module": ("import lib.unparsable", "SyntaxError"),
    "generated code": ("pass\nexec('1 / 0')  # here", "ZeroDivisionError"),
    "a recursion": ("def again(): again()  # here\nagain()", "RecursionError"),
    "a very long message": ("pass\nraise ValueError('long\\n' * 100_000)  # here", "ValueError: long"),
    "the script raises from another error": (
        """
        try: int("x")
        except ValueError as error: raise RuntimeError("no settings") from error  # here
        """,
        "RuntimeError: no settings",
    ),
    "a library raises while the script handles an error": (
        """
        import json
        try: int("x")
        except ValueError: json.loads("{")  # here
        """,
        BAD_JSON,
    ),
    "a library wraps an error of the script's": (
        """
        import library
        def step(): return 1 / 0  # here
        library.fit(step)
        """,
        "RuntimeError: the step has failed",
    ),
    "a pool's worker": (
        """
        import multiprocessing
        def load(row): return 1 / row  # here
        multiprocessing.get_context("fork").Pool(1).map(load, [0])
        """,
        "ZeroDivisionError",
    ),
    "a group": (
        """
        import asyncio
        async def first(): raise ValueError("the first")  # here
        async def second(): raise KeyError("the second")
        async def main():
            async with asyncio.TaskGroup() as group:
                group.create_task(first())
                group.create_task(second())
        asyncio.run(main())
        """,
        "ValueError: the first",
    ),
    "a hook of the script's own": (
        "import sys\nsys.excepthook = lambda *_: print('so sorry')\n1 / 0  # here",
        "ZeroDivisionError",
    ),
    "the script prints the traceback and exits": (
        """
        import sys, traceback
        try: 1 / 0  # here
        except Exception: traceback.print_exc()
        print("\\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.", file=sys.stderr)
        sys.exit(255)
        """,
        "ZeroDivisionError",
    ),
    "a child process": (
        "import subprocess, sys\nsubprocess.run([sys.executable, 'lib/broken.py'], check=True)",
        "ZeroDivisionError: division by zero (in a child process)",
    ),
    "a native crash": ("import ctypes, faulthandler\nfaulthandler.enable()\nctypes.string_at(0)  # here", ""),
}
MODULES = {
    "lib/settings.py": HELPER,
    "lib/broken.py": "pass\n1 / 0  # here",
    "lib/unparsable.py": "pass\npass\nif True print()  # here",
    # An environment inside the source folder, as a job in place may have.
    ".venv/lib/python3.11/site-packages/library.py": """
        def fit(step):
            try: step()
            except Exception as error: raise RuntimeError("the step has failed") from error
    """,
}


def failure_of(script, folder):
    """Run a script beside `MODULES` as an agent would, and diagnose its end."""
    code = folder / "code"
    for name, text in {**MODULES, "train.py": script}.items():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        (code / name).write_text(textwrap.dedent(text))
    note = folder / "note"
    site = code / ".venv/lib/python3.11/site-packages"
    (site / "sitecustomize.py").write_text(f"from trainshed_job import crash_note; crash_note.install('{note}')")
    ended = subprocess.run(
        [sys.executable, "-B", "train.py"],
        cwd=code,
        env={"PYTHONPATH": f"{site}:{JOB_RUNTIME}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    crash = wire.decode(note.read_bytes(), Crash) if note.exists() else None
    return diagnose(Ending("algo-1", 0, ended.returncode, 0, ended.stdout, crash, code_folders=[str(code)]))


@pytest.mark.parametrize("case", CASES)
def test_the_line_to_blame(case, tmp_path):
    script, message = CASES[case]
    failure = failure_of(script, tmp_path)
    assert failure.message.startswith(message)
    lines = (tmp_path / "code" / failure.source.file).read_text().splitlines()
    assert failure.source.text == lines[failure.source.line - 1].strip()
    assert failure.source.text.endswith(MARK)


@pytest.mark.parametrize(
    "script",
    [
        "import sys, traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nsys.exit('no data')",
        "import code, sys\ncode.InteractiveConsole().push('1 / 0')\nsys.exit('no data')",
    ],
)
def test_no_line_is_blamed_for_an_error_that_the_script_has_survived(script, tmp_path):
    failure = failure_of(script, tmp_path)
    assert (failure.message, failure.source) == ("no data", None)


def test_an_installed_copy_of_the_users_package_is_named_by_its_source(tmp_path):
    for name, text in {"code/src/net/fit.py": "1 / 0", "code/src/other.py": "ours"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    site = tmp_path / "site-packages"
    (site / "net").mkdir(parents=True)
    (site / "net/fit.py").write_text("1 / 0")
    (site / "other.py").write_text("theirs")
    frames = f'File "{site}/net/fit.py", line 1, in fit\nFile "{site}/other.py", line 1, in call'
    ending = Ending("algo-1", 0, 1, 0, "", Crash(0, 1, "Error", frames), code_folders=[str(tmp_path / "code")])
    assert diagnose(ending).source == SourceLine("src/net/fit.py", 1, "fit", "1 / 0")


def test_the_line_survives_a_long_message_and_leads_in_a_list():
    failure = Failure(FailureKind.SCRIPT, "x" * 1000 + "\nmore", 0, "algo-1", source=SourceLine("train.py", 7))
    assert "x (at train.py:7)\nmore" in failure.reason
    assert failure.brief.startswith("train.py:7: xxx")


@repeated_in("full", "preload", "ray")
def test_the_line_is_named_wherever_the_cause_is(any_shed):
    any_shed.write("code/lib/settings.py", HELPER)
    verdict = any_shed.run(CALLS_HELPER, expect=1).stdout
    at = "lib/settings.py:4, in read_settings: return json.loads(text)  # here"
    for text in (verdict, any_shed.cli("show", "job").stdout, any_shed.show()["FailureReason"]):
        assert "(char 1) (at lib/settings.py:4)\n" in text
        assert " ".join(f"At {at}".split()) in " ".join(text.split())


def page_at(url, token):
    with urlopen(Request(url, headers={"Authorization": f"Bearer {token}"})) as response:
        return unescape(response.read().decode())


def test_a_shell_that_starts_a_module_elsewhere_and_a_secret_in_the_line(here):
    here.write("code/tools/fit.py", "pass\nraise ValueError('refused', len('hunter2-hunter2'))")
    here.write("code/train.sh", "#!/bin/sh\ncd tools && python -m fit")
    job = trainshed.run("code/train.sh", name="job", environment={"API_TOKEN": "hunter2-hunter2"})
    assert (job.failure.source.file, job.failure.source.line) == ("tools/fit.py", 2)
    shown = here.cli("show", "job").stdout
    assert "tools/fit.py:2: raise ValueError('refused', len('****'))" in shown
    with serving_ui(here) as (address, token):
        listed, overview = page_at(f"{address}/", token), page_at(f"{address}/jobs/job", token)
    assert "tools/fit.py:2: ValueError: ('refused', 15)" in listed
    assert "tools/fit.py:2: raise ValueError('refused', len('****'))" in overview
    assert "hunter2" not in shown + listed + overview + here.cli("show", "job", "--json").stdout
