"""What the preloaded library costs a script that reads 100,000 small files.

Each contender is a job without namespaces that reads the very same files. The one without the library has plain paths,
and is told where the files lie. Only the script's own reading is timed.
"""

import argparse
import sys
from pathlib import Path

from harness import TRAINSHED, hardware, reported, scratch_home

FILES = 100_000
FILES_IN_A_FOLDER = 100
FILE_BYTES = 1000
WITHOUT = "without the library"

SCRIPT = """
import os, sys, time

def read_all(root):
    for folder, _, names in os.walk(root):
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                file.read()

def measure(work, root):
    began = time.perf_counter()
    read_all(root)
    print("RESULT", time.perf_counter() - began, work)

data = sys.argv[1]
measure("list and read them for the first time", data)
measure("again", data)
os.chdir(data)
measure("by relative paths", ".")
with open("cache", "w"):
    os.remove("cache")
measure("after a write to the channel", data)
"""


def make_files(folder: Path) -> None:
    for number in range(FILES):
        path = folder / str(number // FILES_IN_A_FOLDER) / f"{number}.bin"
        if number % FILES_IN_A_FOLDER == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(bytes(FILE_BYTES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with scratch_home() as scratch:
        data = scratch / "data"
        make_files(data)
        script = scratch / "code/read.py"
        script.parent.mkdir()
        script.write_text(SCRIPT)
        run = [TRAINSHED, "run", script, "--python", sys.executable]
        channel = ["--channel", f"train={data}", "--", "/opt/ml/input/data/train"]
        contenders = {
            WITHOUT: ["env", "TRAINSHED_SANDBOX=paths", *run, "--", data],
            "with it": ["env", "TRAINSHED_SANDBOX=off", *run, *channel],
        }
        results = reported(contenders, rounds)
    print(f"{hardware()}\n\n{FILES:,} files of {FILE_BYTES:,} bytes, in seconds")
    print(f"  {'':40} {WITHOUT:>20} {'with it':>10} {'ratio':>8}")
    for work, seconds in results.items():
        without, with_it = seconds[WITHOUT], seconds["with it"]
        print(f"  {work:40} {without:20.3f} {with_it:10.3f} {with_it / without:8.2f}")


if __name__ == "__main__":
    main()
