"""Running the commands that start no process in forks of a process that has imported them.

The suite runs two thousand such commands, and imports are nine tenths of each one's time. A fork runs the same code in
a process of its own, with the shed's variables, working folder and user. But /proc does not show those variables, by
which tests find a shed's processes, so a command that goes on to fork must start afresh.

`serve` is that process. It takes a command on each line of its stdin, and answers with a line.
"""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading

from support.as_nobody import become_nobody

_TESTS = os.path.dirname(os.path.dirname(__file__))
_PROGRAM = os.path.join(os.path.dirname(sys.executable), "trainshed")
ONLY_READING = ("show", "list", "logs", "wait")  # they need the home, and no network
_STARTING_NOTHING = (*ONLY_READING, "compare", "gc", "get", "interrupt", "metric", "queue", "report", "rm")
_SUBMITTING = ("run", "rerun", "resume", "tune")  # which start nothing when they refuse
_REFUSED = 2
_FOLLOWING = {"--follow", "-f"}
# Variables that take effect when a process starts, or imports, and so not in a fork.
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "NO_COLOR")
_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"  # which a fork can still obey


class Readers:
    """The process that forks the readers. It starts at the first command, and ends at `close`."""

    def __init__(self):
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("TRAINSHED_")}
        self._process = None

    def can_run(self, args, env, expect):
        """Whether a fork does as well as a new process, for a command that is to end with the exit code `expect`."""
        is_in_turn = threading.current_thread() is threading.main_thread()  # threads' commands may wait for each other
        is_ours = shutil.which("trainshed", path=env["PATH"]) == _PROGRAM  # and not an earlier release's
        starts_alike = _read_at_start(env) == _read_at_start(self._env)
        return is_in_turn and is_ours and starts_alike and _starts_nothing(args, expect)

    def run(self, args, env, folder, needed_by_nobody=()):
        """Run a command to its end, and return its exit code, its stdout and its stderr.

        With the paths that `nobody` needs, it runs as that user.
        """
        request = json.dumps([list(map(os.fsdecode, args)), env, folder, needed_by_nobody], default=os.fspath)
        if not self._process:
            program = f"import sys; sys.path.append({_TESTS!r}); from support import readers; readers.serve()"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._process = subprocess.Popen([sys.executable, "-P", "-c", program], env=self._env, cwd="/", **pipes)
        try:
            print(request, file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
        except BaseException:  # such as the test's timeout. The next command must not get this one's answer
            self.close()
            raise

    def close(self):
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None


def _starts_nothing(args, expect):
    """Whether a command ends by itself, and has started no process of Trainshed's by then."""
    command = args[0] if args else None
    if command in _SUBMITTING:
        return expect == _REFUSED
    return args == ("server", "--stop") or (command in _STARTING_NOTHING and not _FOLLOWING & set(args))


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START) and name != _NO_BYTECODE}


def serve():
    """Import what the commands need, and then answer requests until stdin ends."""
    import trainshed.aws_api.control
    import trainshed.cli.jobs
    import trainshed.cli.run
    import trainshed.cli.server
    import trainshed.client.api
    import trainshed.client.description  # noqa: F401
    from trainshed.cli.app import run_app

    gc.freeze()  # or a fork's collector would copy every page
    for line in sys.stdin:
        args, env, folder, needed_by_nobody = json.loads(line)
        with _text_file() as stdout, _text_file() as stderr:
            child = os.fork()
            if not child:
                if needed_by_nobody:
                    become_nobody(needed_by_nobody)
                _become(args, env, folder, stdout, stderr)
                run_app()  # it ends the process
            _, status = os.waitpid(child, 0)
            stdout.seek(0)
            stderr.seek(0)
            print(json.dumps([os.waitstatus_to_exitcode(status), stdout.read(), stderr.read()]), flush=True)


def _text_file():
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")


def _become(args, env, folder, stdout, stderr):
    """Give this process the arguments, variables, working folder and streams of a command."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.dont_write_bytecode = _NO_BYTECODE in env
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.argv = ["trainshed", *args]
