"""What the benchmarks share: a peer's environment, a network with no way out, and fair timing."""

import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uv import find_uv_bin

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = REPOSITORY / ".cache" / "benchmarks"
RANKS = REPOSITORY / "benchmarks" / "ranks"
TRAINSHED = str(Path(sys.executable).with_name("trainshed"))
NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
}

sys.path.append(str(REPOSITORY / "tests"))  # for the tests' S3 server and record writers

_CUT_OFF = "TRAINSHED_BENCHMARK_CUT_OFF"
_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"  # SIOCSIFFLAGS: up, running
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def peer_environment(name: str, requirements: Sequence[str], python: str = sys.executable) -> Path:
    """A virtual environment with the peer in it, built on first use."""
    folder = CACHE / name
    if not (folder / "ready").exists():
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", python, folder], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", folder, *requirements], check=True)
        (folder / "ready").touch()
    return folder


def cut_off_network(prepare: Callable[[], None] = lambda: None) -> None:
    """Start this benchmark again in a network namespace that has only loopback, where it may also mount.

    `prepare` is called first, for what needs the package index.
    """
    if not os.environ.get(_CUT_OFF):
        prepare()
        os.environ.update(NO_AWS, **{_CUT_OFF: "1"})
        os.execvp(
            "unshare", ["unshare", "--map-root-user", "--net", "--mount", sys.executable, "-c", _LOOPBACK_UP, *sys.argv]
        )


def command(argv: Sequence[str | Path], **options: object) -> Callable[[], None]:
    def run() -> None:
        subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True, **options)  # type: ignore[call-overload]

    return run


def alternate(contenders: Mapping[str, Callable[[], None]], rounds: int) -> dict[str, float]:
    """Median seconds of each contender, taking turns, after one warm-up round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            began = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def reported(contenders: Mapping[str, Sequence[str | Path]], rounds: int) -> dict[str, dict[str, float]]:
    """Commands take turns, and print lines of `RESULT number work`. Returns the medians, by work and contender."""
    numbers: dict[str, dict[str, list[float]]] = {}
    for _ in range(rounds):
        for contender, argv in contenders.items():
            log = subprocess.run(argv, capture_output=True, text=True, check=False)
            if log.returncode:
                raise SystemExit(f"{contender} failed:\n{log.stdout[-3000:]}{log.stderr[-3000:]}")
            for number, work in re.findall(r"RESULT (\S+) (.*)", log.stdout):
                numbers.setdefault(work, {}).setdefault(contender, []).append(float(number))
    return {work: {name: statistics.median(seen) for name, seen in row.items()} for work, row in numbers.items()}


@contextmanager
def scratch_home() -> Iterator[Path]:
    """A folder for data, with a job store of its own in it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_HOME"] = f"{folder}/home"
        yield Path(folder)


@contextmanager
def s3_bucket(scratch: Path) -> Iterator[Any]:
    """A bucket of a MinIO server on loopback, at which AWS's variables then point."""
    from support import s3

    with s3.minio(scratch / "minio") as port:
        os.environ.update(AWS_ACCESS_KEY_ID=s3.KEY, AWS_SECRET_ACCESS_KEY=s3.SECRET)
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        yield s3.Bucket(port)


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
