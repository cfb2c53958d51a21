"""The job of the fault campaign: it saves at every step, in each of the ways that scripts do, and starts a daemon."""

import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path

STEPS = 25


def content(step):
    return b"%d\n" % step + hashlib.sha256(b"%d" % step).digest() * 8000


def step_of(data):
    """Raises unless it is a whole checkpoint."""
    step = int(data.partition(b"\n")[0])
    if data != content(step):
        raise ValueError(f"the checkpoint of step {step} is torn")
    return step


def main():
    host, folder = os.environ["SM_CURRENT_HOST"], Path("/opt/ml/checkpoints")
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    steps = {path.name: step_of(path.read_bytes()) for path in folder.iterdir() if path.suffix != ".part"}
    # From the newest of either kind: going on from an older one, the script itself would delete the newer.
    newest = max((step for name, step in steps.items() if name.startswith(host)), default=0)
    for step in range(min(newest + 1, STEPS), STEPS + 1):
        (part := folder / f"{host}.part").write_bytes(content(step))
        part.rename(folder / f"{host}-step-{step}")
        for old in folder.glob(f"{host}-step-*"):
            if old.name != f"{host}-step-{step}":
                old.unlink()
        with open(folder / f"{host}-in-place", "wb") as file:
            for half in (content(step)[:100_000], content(step)[100_000:]):
                file.write(half)
                file.flush()
                time.sleep(0.01)
        print(f"step={step}")
        time.sleep(0.04)
    Path("/opt/ml/model", host).write_text("trained")


if __name__ == "__main__":
    main()
