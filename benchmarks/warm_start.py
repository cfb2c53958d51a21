"""A small job that starts warm, against its script under bare Python; and a tuning of such jobs, against cold starts.

python benchmarks/warm_start.py [jobs] [tuning] [--rounds N]
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from harness import RANKS, TRAINSHED, alternate, command, hardware, scratch_home

SCRIPTS = {"pytorch": "few_steps_pytorch.py", "tensorflow": "few_steps_keras.py"}
TUNING = """
entry_point = "few_steps_pytorch.py"
framework = "pytorch"
metrics = {loss = 'loss=(\\S+)'}
tuning = {objective = "loss", goal = "minimize", trials = 30, parallel = 2, ranges = {rate = {min = 0.001, max = 0.1}}}
"""


def shown(job: str) -> dict:
    return json.loads(subprocess.check_output([TRAINSHED, "show", job, "--json"], stderr=subprocess.DEVNULL))


def code_for(framework: str, scratch: Path) -> Path:
    """A folder that holds only the framework's script, whose environment has been built."""
    script = scratch / framework / SCRIPTS[framework]
    script.parent.mkdir(exist_ok=True)
    shutil.copy(RANKS / script.name, script)
    command([TRAINSHED, "run", script, "--framework", framework, "--keep-alive", "0"])()
    return script


def jobs(scratch: Path, rounds: int) -> None:
    print("| Twenty small steps, from command to exit | Bare Python | Warm | Ratio |\n|---|---|---|---|")
    for framework in SCRIPTS:
        script = code_for(framework, scratch)
        python = f"{shown('last')['Trainshed']['EnvironmentFolder']}/bin/python"
        contenders = {
            "warm": command([TRAINSHED, "run", script, "--framework", framework, "--keep-alive", "600"]),
            "bare": command([python, script], env=os.environ | {"SM_MODEL_DIR": str(scratch)}),
        }
        seconds = alternate(contenders, rounds)  # whose first round loads the framework
        start = shown("last")["Trainshed"]["Start"]
        if start != "warm":
            raise SystemExit(f"The last job was {start}")
        ratio = seconds["warm"] / seconds["bare"]
        print(f"| {framework} | {seconds['bare']:.2f} s | {seconds['warm']:.2f} s | {ratio:.3f} |", flush=True)


def tuning(scratch: Path) -> None:
    """Each tuning runs once, in a home in which no framework is loaded at its start."""
    job_file = code_for("pytorch", scratch).with_name("job.toml")
    job_file.write_text(TUNING)
    seconds = {}
    for name, flags in {"warm": [], "cold": ["--keep-alive", "0"]}.items():
        began = time.perf_counter()
        command([TRAINSHED, "tune", job_file, *flags], env=os.environ | {"TRAINSHED_HOME": str(scratch / name)})()
        seconds[name] = time.perf_counter() - began
    print(f"A tuning of 30 trials: {seconds['cold']:.1f} s cold, and {seconds['warm']:.1f} s warm,", end=" ")
    print(f"{seconds['cold'] / seconds['warm']:.1f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["jobs", "tuning"])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(hardware())
    with scratch_home() as scratch:  # a standby ends with its home
        if "jobs" in options.parts:
            jobs(scratch, options.rounds)
        if "tuning" in options.parts:
            tuning(scratch)


if __name__ == "__main__":
    main()
