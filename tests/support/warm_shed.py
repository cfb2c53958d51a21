"""A shed whose scripts start warm, so that `make test-warm` can hold standbys' forks to every promise of a job."""

import shutil
import textwrap
from itertools import pairwise

from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store

from support.shed import PRELUDE, Shed

# NumPy is the framework, in the jobs that have it. No line of the script moves.
_FIRST_LINE = "import importlib.util; importlib.util.find_spec('numpy') and __import__('numpy'); "
_LAST_LINES = "\nif False:\n    import numpy\n"
# These decide which standby a job needs. Each takes one value.
_DECIDING_FLAGS = ("--hosts", "--processes-per-host", "--cpus", "--env")


class WarmShed(Shed):
    """Before each `run`, it runs and removes a like job, which leaves a standby."""

    def script(self, body, name="code/train.py"):
        return self.write(name, _FIRST_LINE + PRELUDE + textwrap.dedent(body) + _LAST_LINES)

    def popen(self, *args, env=None, **options):
        if args[:1] == ("run",) and "program" not in options:
            self._load_standby(args, env)
            args = ("run", "--keep-alive", "60", *args[1:])
        return super().popen(*args, env=env, **options)

    def starts(self):
        """How each job in the home has started."""
        if not (self.home / "jobs.db").exists():
            return []
        try:
            with open_store(self.home) as store:
                return [job.facts.start or "never started" for job in store.runs.of_kind(Kind.TRAINING)]
        except Exception:  # the test has damaged it
            return []

    def _load_standby(self, args, env):
        words = list(map(str, args))
        flags = [word for flag, value in pairwise(words) if flag in _DECIDING_FLAGS for word in (flag, value)]
        if "--processes-per-host" in flags:
            flags += ["--distribution", "torch_distributed"]
        folder = self.root / "first-job"
        folder.mkdir(exist_ok=True)
        (folder / "first.py").write_text("import numpy")
        command = ["run", folder / "first.py", "--name", "first-job", "--keep-alive", "60", "--gpus", "0", *flags]
        for each in (command, ["rm", "first-job", "--force"]):
            Shed.popen(self, *each, env=env).communicate()
        shutil.rmtree(folder)
