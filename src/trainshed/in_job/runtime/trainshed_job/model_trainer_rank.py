"""One rank of a ModelTrainer with MPI, whose own driver would need sshd. The rest of its start script runs as it is."""

import fcntl
import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

_INPUT = "/opt/ml/input"
_DRIVERS = f"{_INPUT}/data/sm_drivers"


def _prepare_host() -> None:
    """Once on each host, run the start script up to its MPI driver, for the variables and the requirements."""
    with open(f"{_INPUT}/prepared", "a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        if not mark.seek(0, os.SEEK_END):
            script = Path(_DRIVERS, "sm_train.sh").read_text().partition('echo "Running MPI Driver"')[0]
            variables = {name: value for name, value in os.environ.items() if name != "PMI_FD"}  # it is not a rank
            status = subprocess.call(["bash", "-c", script], env=variables)
            if status:
                sys.exit(status)
            mark.write("yes")


def _become_script() -> None:
    """Replace this process by the user's script, with the arguments that the SDK's own driver would give it."""
    sys.path.insert(0, _DRIVERS)
    args = import_module("common.utils").hyperparameters_to_cli_args(json.loads(os.environ["SM_HPS"]))
    os.chdir(os.environ["SM_SOURCE_DIR"])
    os.execv(sys.executable, [sys.executable, "--", os.environ["SM_ENTRY_SCRIPT"], *args])


if __name__ == "__main__":
    # This module runs twice: to prepare the host, and again with the variables that the start script wrote.
    if "SM_HPS" in os.environ:
        _become_script()
    _prepare_host()
    again = f'source {_INPUT}/sm_training.env && exec "$0" -m trainshed_job.model_trainer_rank'
    os.execvp("bash", ["bash", "-c", again, sys.executable])
