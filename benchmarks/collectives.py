"""Trainshed's Horovod beside the real Horovod 0.28.1, and PyTorch's DDP, on two ranks.

All contenders are started by Trainshed, in the peer's environment, so they share the script, the framework and the MPI.
Linux only. Horovod comes from conda-forge, through `micromamba`.
"""

import argparse
import os
import subprocess
from pathlib import Path

from harness import CACHE, RANKS, TRAINSHED, cut_off_network, hardware, reported, scratch_home

PEER = ["horovod=0.28.1=*mpich*", "tensorflow=2.15.*=cpu*", "pytorch=*=cpu*", "mpi4py"]
ONE_HOST = ["--processes-per-host", "2"]
TCP = ["--hosts", "2", "--network", "private"]
ONE_CORE = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


def peer_python() -> Path:
    prefix = CACHE / "horovod"
    if not list(prefix.glob("conda-meta/pytorch-*.json")):
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *PEER], check=True)
    return prefix / "bin/python"


def compare(title: str, contenders: dict[str, list[str | Path]], rounds: int) -> None:
    times = reported(contenders, rounds)
    print(f"\n{title:44}" + "".join(f"{name:>12}" for name in contenders) + "   against the faster peer")
    for work, medians in times.items():
        peer = min(medians[name] for name in ("Horovod", "DDP") if name in medians)
        print(
            f"{work:44}" + "".join(f"{ms:12.3f}" for ms in medians.values()) + f"   {peer / medians['Trainshed']:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["tensorflow", "tcp", "torch"])
    options = parser.parse_args()
    python = peer_python()
    common = ["--python", str(python), "--distribution", "mpi"]
    os.environ["TRAINSHED_CACHE"] = str(CACHE / "environments")

    def job(script: str, *flags: str) -> list[str | Path]:
        return [TRAINSHED, "run", RANKS / script, *common, *flags]

    def pair(script: str, layout: list[str]) -> dict[str, list[str | Path]]:
        return {"Horovod": job(script, *layout, "--no-drop-ins"), "Trainshed": job(script, *layout)}

    def floors(script: str) -> dict[str, list[str | Path]]:
        return {"no exchange": job(script, *ONE_HOST, "--", "apart"), "one rank": [*ONE_CORE, *job(script)]}

    comparisons = {
        "tensorflow": pair("with_tensorflow.py", ONE_HOST) | floors("with_tensorflow.py"),
        "tcp": pair("with_tensorflow.py", TCP),
        "torch": pair("with_torch.py", ONE_HOST)
        | {"DDP": job("with_torch.py", *ONE_HOST, "--", "ddp")}
        | floors("with_torch.py"),
    }
    with scratch_home():
        subprocess.run(job("timing.py"), capture_output=True, check=True)  # builds the environment, while it still can
    cut_off_network()
    print(hardware())
    with scratch_home():
        for name, contenders in comparisons.items():
            if options.only in (None, name):
                compare(f"{name}: median milliseconds", contenders, options.rounds)


if __name__ == "__main__":
    main()
