"""A seeded fault campaign. Each trial strikes a two-host job, which saves all the time, at a random moment."""

import argparse
import itertools
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from trainshed.storage.checkpoints.places.s3_index import INDEX_KEY
from trainshed.system import linux

from harness import RANKS, cut_off_network, hardware
from mishaps import MISHAPS, Scene
from ranks.saving import STEPS, step_of
from support import s3
from support.cluster import NODES, Cluster
from support.shed import Shed, until

HOSTS = ("algo-1", "algo-2")
SPAN_S = {"local": 1.8, "ray": 3.0}  # about as long as an undisturbed job
HANG_S, ORPHAN_S = 120, 30


class Witness(threading.Thread):
    """Reads the published checkpoints all through a trial. Each must be whole, and none may go or grow older."""

    def __init__(self, read: Callable[[], dict[str, bytes] | None]) -> None:
        super().__init__(daemon=True)
        self.steps: dict[str, int] = {}
        self.complaints: list[str] = []
        self._read = read
        self._done = threading.Event()

    def run(self) -> None:
        while not self._done.wait(0.1):
            self._look()

    def finish(self) -> None:
        self._done.set()
        self.join()
        self._look()

    def _look(self, *, is_second: bool = False) -> None:
        if (files := self._read()) is None:  # one went while it was being read
            return
        newest: dict[str, int] = {}
        for name, data in files.items():
            try:
                kind = re.sub(r"-step-\d+", "-steps", name)
                newest[kind] = max(newest.get(kind, 0), step_of(data))
            except ValueError:
                self.complaints.append(f"{name} is torn")
        lost = [
            f"{kind} fell from {n} to {newest.get(kind)}" for kind, n in self.steps.items() if newest.get(kind, 0) < n
        ]
        if lost and not is_second:  # a listing is not atomic, and a real loss lasts until the mirror's next pass
            self._look(is_second=True)
            return
        self.complaints += lost
        self.steps |= newest


def in_folder(folder: Path) -> dict[str, bytes] | None:
    with suppress(FileNotFoundError):
        return {name: (folder / name).read_bytes() for name in os.listdir(folder) if _is_checkpoint(name)}
    return None if folder.exists() else {}


def in_bucket(bucket: Any) -> dict[str, bytes] | None:
    listed = {entry["Key"] for entry in bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", ())}
    with suppress(bucket.client.exceptions.NoSuchKey):
        published = listed - _still_arriving(bucket, listed)
        return {key: bucket.get(key) for key in published if _is_checkpoint(key)}
    return None


def _still_arriving(bucket: Any, listed: set[str]) -> set[str]:
    """The keys of checkpoints of which only a part has been uploaded.

    S3 changes one object at a time. If an outage comes between two hosts' files of one step, no job would restore the
    first, and the mirror rightly deletes it. A step that has arrived whole must stay.
    """
    pending = json.loads(bucket.get(INDEX_KEY))["pending"] if INDEX_KEY in listed else None
    uploads = set(pending["uploads"].values()) if pending else set()
    missing_steps = {key.partition("-step-")[2] for key in uploads - listed}
    if not missing_steps:
        return set()
    return {key for key in uploads if "-step-" not in key or key.partition("-step-")[2] in missing_steps}


def _is_checkpoint(name: str) -> bool:
    return name.startswith("algo-") and not name.endswith(".part")


def small_disk(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    linux.mount("tmpfs", str(folder), "tmpfs", options="size=48m")


def ended(shed: Shed) -> None:
    """Whoever waits must get an answer. On a full disk it may be that the store cannot be read."""
    waiting = shed.popen("wait", "job")
    try:
        waiting.communicate(timeout=HANG_S)
    except subprocess.TimeoutExpired:
        raise AssertionError("the job hangs") from None


def trial(scene: Scene, fault: str, span_s: float, s3_port: int) -> tuple[bool, str]:
    """Returns whether the fault hit the job, and how that ended."""
    shed, mishap, flags = scene.shed, MISHAPS[fault], []
    witness = Witness(lambda: in_folder(shed.home / "jobs/job/checkpoints"))
    if fault == "stop S3" or scene.chance.random() < 0.3:
        bucket = s3.Bucket(s3_port)
        flags, witness = ["--checkpoints", bucket.uri], Witness(lambda: in_bucket(bucket))
    script = shed.write("code/saving.py", (RANKS / "saving.py").read_bytes())
    shed.cli("run", script, "--name", "job", "--hosts", "2", "--max-restarts", "1", "--detach", *flags)
    witness.start()
    time.sleep(scene.chance.uniform(0, span_s))
    try:
        with mishap.strike(scene) as has_hit:
            ended(shed)
        until(lambda: not shed.processes(), "no process is left", ORPHAN_S)
        job = shed.show()
        if (status := job["TrainingJobStatus"]) != "Completed":
            assert status == "Failed", f"the job is {status}"
            assert re.search(mishap.may_fail_with or "$^", job["FailureReason"]), job["FailureReason"]
            shed.cli("resume", "job")
    finally:
        witness.finish()
    assert not witness.complaints, witness.complaints
    assert witness.steps == {f"{host}-{kind}": STEPS for host in HOSTS for kind in ("in-place", "steps")}, witness.steps
    assert shed.model() == dict.fromkeys(HOSTS, "trained")
    with closing(sqlite3.connect(shed.home / "jobs.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    shed.cli("logs", "job")
    restarted = "restarted" if job["Trainshed"]["Attempt"] > 1 else "went on"
    return has_hit, restarted if status == "Completed" else "failed, then resumed"


@contextmanager
def staged(root: Path, cluster: Cluster | None, name: str, s3_port: int) -> Iterator[Scene]:
    small_disk(disk := (cluster.submitters if cluster else root) / name)
    if cluster:
        cluster.repair()
    shed = cluster.shed(name, root / "cache") if cluster else Shed(disk, root / "cache", "full")
    with s3.Proxy(s3_port, cluster and cluster.listener()) as proxy:
        shed.env |= proxy.settings
        try:
            yield Scene(shed, proxy, random.Random(name))
        finally:
            proxy.shutdown()
            for process in shed.processes():
                with suppress(Exception):
                    process.kill()
            subprocess.run(["umount", "--lazy", disk], check=True)


def _start_cluster(root: Path, stack: ExitStack) -> Cluster:
    """A cluster whose nodes have small disks. It ends with the stack."""
    cluster = Cluster(root)
    for node in NODES:
        small_disk(disk := cluster.folder(node) / "home")
        stack.callback(subprocess.run, ["umount", "--lazy", disk])
    return stack.enter_context(cluster)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=240)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the trials to run again")
    args = parser.parse_args()
    cut_off_network()
    kinds = [
        (engine, f) for f, mishap in MISHAPS.items() for engine in SPAN_S if engine == "ray" or not mishap.needs_ray
    ]
    outcomes: dict[tuple[str, str], Counter[str]] = {kind: Counter() for kind in kinds}
    numbered = zip(range(args.trials), itertools.cycle(kinds))
    chosen = [(number, engine, fault) for number, (engine, fault) in numbered if not args.only or number in args.only]
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faults-")))
        s3_port = stack.enter_context(s3.minio(root / "minio"))
        cluster = _start_cluster(root, stack) if any(engine == "ray" for _, engine, _ in chosen) else None
        for number, engine, fault in chosen:
            with staged(root, cluster if engine == "ray" else None, f"{args.seed}-{number}", s3_port) as scene:
                try:
                    has_hit, outcome = trial(scene, fault, SPAN_S[engine], s3_port)
                except AssertionError:
                    has_hit, outcome = True, "WRONG"
                    log = scene.shed.popen("logs", "job").communicate()[0]
                    print(traceback.format_exc(), re.sub(r".*\] step=\d+\n", "", log), file=sys.stderr)
            outcomes[engine, fault][outcome if has_hit else "came too late"] += 1
            print(f"trial {number}, {engine}, {fault}: {outcome}", file=sys.stderr, flush=True)
    print(f"Seed {args.seed}; {hardware()}")
    for (engine, fault), counts in outcomes.items():
        print(f"{fault:20} {engine:6}", "; ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())))
    sys.exit(any(counts["WRONG"] for counts in outcomes.values()))


if __name__ == "__main__":
    main()
