"""A job's life: run attempts until one is the last, keep what they saved, and record the verdict."""

import math
import os
import resource
import signal
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from trainshed.engines.api import Engine, Needs, Reservation
from trainshed.engines.local import LocalEngine
from trainshed.parts import processes
from trainshed.parts.files import remove_tree
from trainshed.parts.paths import JobPaths, remote_artifacts
from trainshed.parts.planning import plan_hosts
from trainshed.parts.sandbox import linux
from trainshed.parts.store.database import Store, open_store
from trainshed.parts.store.records import JobRecord
from trainshed.supervisor.attempt import POLL_S, Attempt, Controls, Outcome
from trainshed.supervisor.checkpointing import Checkpointing
from trainshed.supervisor.recorder import Recorder
from trainshed.supervisor.restarts import Restart, Restarts
from trainshed.vocabulary.errors import TrainshedError
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.failure import Failure, FailureKind, from_error
from trainshed.vocabulary.locations import is_s3
from trainshed.vocabulary.plan import Host
from trainshed.vocabulary.status import Phase, StopRequest
from trainshed.vocabulary.text import duration_text


def main(args: list[str]) -> None:
    """Supervise the job with this home and name. The caller has passed on the job's lock, already held."""
    home, name = Path(args[0]), args[1]
    processes.reset_signals()
    processes.allow_forking()
    processes.fork(lambda: _supervise(home, name))  # the submitter's child ends here, so it owns no part of the job


def _supervise(home: Path, name: str) -> None:
    linux.set_process_name("trainshed-super")
    _raise_file_limit()
    with open_store(home) as store:
        paths = JobPaths.of(home, name)
        Supervisor(store, store.get(name), paths, LocalEngine(paths.hosts)).run()


def _raise_file_limit() -> None:
    """Each host takes two descriptors here, and macOS starts with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 1024:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))


class Supervisor:
    def __init__(self, store: Store, job: JobRecord, paths: JobPaths, engine: Engine) -> None:
        self._store = store
        self._job = job
        self._paths = paths
        self._engine = engine
        self._recorder = Recorder(store, job, paths)
        self._hosts: list[Host] = []
        self._signalled = StopRequest.NONE
        self._started_at = job.facts.started_at
        self._time_left_s = job.spec.max_run or math.inf
        self._keeps_hosts = False  # they hold the only copy of something

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        try:
            outcome = self._run_attempts()
        except Exception as error:
            outcome = Outcome(Phase.FAILED, [from_error(error, time.time())])
        finally:
            self._engine.release()
        facts, trouble = self._collect(completed=outcome.phase is Phase.COMPLETED)
        self._paths.reserve.unlink(missing_ok=True)
        failures = [*outcome.failures, *filter(None, (self._recorder.failure, trouble))]
        failures.sort(key=lambda failure: failure.at)
        phase = Phase.FAILED if failures else outcome.phase
        message = failures[0].headline if failures else f"The job has ended: {phase}"
        self._store.end(self._job.id, phase, message, failures=failures, **facts)

    def _run_attempts(self) -> Outcome:
        restarts = Restarts(self._job.spec.max_restarts)
        self._begin_attempt("the job is resumed")
        while True:
            outcome = self._run_attempt()
            self._engine.release()
            self._recorder.finish_metrics()
            self._time_left_s -= outcome.ran_s
            restart = None if self._keeps_hosts or self._recorder.failure else restarts.after(outcome)
            if not restart or self._time_left_s <= 0:
                return self._as_last(outcome)
            if not self._pause(outcome, restart):
                return Outcome(Phase.STOPPED)
            self._store.close_attempt(self._job.name, outcome.phase, outcome.failures, time.time())
            self._recorder.attempt += 1
            self._begin_attempt(restart.budget)

    def _begin_attempt(self, reason: str) -> None:
        if (number := self._recorder.attempt) > 1:
            self._recorder.record(Notice(time.time(), f"Attempt {number} begins ({reason})", attempt=number))

    def _pause(self, outcome: Outcome, restart: Restart) -> bool:
        """Say why there will be another attempt, and wait for its time. False if the job is stopped first."""
        cause = f"failed: {outcome.failures[0].headline}" if outcome.failures else "was interrupted"
        wait = f". The next begins in {duration_text(restart.pause_s)}" if restart.pause_s else ""
        self._recorder.warn(message := f"Attempt {self._recorder.attempt} {cause}{wait}")
        self._recorder.advance(Phase.RESTARTING, message)
        deadline = time.monotonic() + restart.pause_s
        while time.monotonic() < deadline and not self._stop_request():
            time.sleep(POLL_S)
        return not self._stop_request()

    def _as_last(self, outcome: Outcome) -> Outcome:
        """An interruption is no way for a job to end."""
        if outcome.phase is not Phase.INTERRUPTED:
            return outcome
        if self._stop_request() or self._time_left_s <= 0:
            return Outcome(Phase.STOPPED if self._stop_request() else Phase.MAX_RUNTIME_EXCEEDED)
        return Outcome(Phase.FAILED, [Failure(FailureKind.LOST, "The job was interrupted too often", time.time())])

    def _run_attempt(self) -> Outcome:
        if (reservation := self._reserve()) is None:
            return Outcome(Phase.STOPPED)
        self._clear_hosts()
        self._hosts = reservation.hosts
        for warning in reservation.warnings:
            self._recorder.warn(warning)
        checkpoints = Checkpointing(self._job.spec, self._paths, self._hosts, self._recorder.warn)
        try:
            checkpoints.restore()
        except (OSError, TrainshedError) as error:
            doing = f"restore the checkpoints from {checkpoints.location}"
            return Outcome(Phase.FAILED, [from_error(error, time.time(), doing=doing)])
        try:
            outcome = self._run_hosts(checkpoints)
        except Exception as error:  # the checkpoints are still worth keeping
            outcome = Outcome(Phase.FAILED, [from_error(error, time.time())])
        try:
            checkpoints.finish(completed=outcome.phase is Phase.COMPLETED)
        except (OSError, TrainshedError) as error:
            self._keeps_hosts = True
            doing = f"publish the checkpoints (they are still in {self._paths.hosts})"
            return Outcome(Phase.FAILED, [*outcome.failures, from_error(error, time.time(), doing=doing)])
        return outcome

    def _clear_hosts(self) -> None:
        """Those that an earlier supervisor left are set aside, since nobody has collected what they saved."""
        if self._hosts:
            remove_tree(self._paths.hosts)
        elif self._paths.hosts.exists():
            (aside := self._paths.attempt(self._recorder.attempt - 1)).mkdir(parents=True, exist_ok=True)
            self._paths.hosts.rename(aside / "hosts")

    def _run_hosts(self, checkpoints: Checkpointing) -> Outcome:
        job = self._job
        plans = plan_hosts(
            job.name, job.spec, job.resolution, self._hosts, str(self._paths.code), self._recorder.attempt
        )
        interruption = partial(self._store.interruption, job.id)
        controls = Controls(self._stop_request, interruption, checkpoints.look, self._on_start, self._time_left_s)
        with closing(self._engine.start(plans)) as gang:
            facts = {"supervisor_pid": os.getpid(), "private": self._hosts[0].private}
            self._recorder.advance(Phase.STARTING, "Preparing the hosts", **facts)
            import trainshed.supervisor.artifacts  # noqa: F401  (now, while the agents work, rather than after them)

            return Attempt(gang, plans, job.spec, self._recorder, controls).run()

    def _on_start(self, environment: str) -> None:
        now = time.time()
        self._started_at = self._started_at or now
        facts = {"started_at": self._started_at, "attempt_started_at": now, "environment": environment}
        self._recorder.advance(Phase.TRAINING, "The script is running", **facts)

    def _reserve(self) -> Reservation | None:
        """Wait for the hosts. None if the job is stopped first."""
        while not self._stop_request():
            answer = self._engine.reserve(Needs.of(self._job.spec, self._job.resolution))
            if isinstance(answer, Reservation):
                return answer
            self._recorder.advance(Phase.PENDING, answer.reason)
            self._recorder.say(answer.reason)
            time.sleep(2 * POLL_S)
        return None

    def _collect(self, *, completed: bool) -> tuple[dict[str, Any], Failure | None]:
        """Keep what the hosts saved, and then clear them away. If it cannot be kept, they stay."""
        from trainshed.supervisor.artifacts import Collector

        self._recorder.advance(Phase.UPLOADING, "Writing the archives")
        collector = Collector(self._hosts, self._recorder.warn)
        try:
            collector.archive(self._paths.artifacts(self._job.spec.output), completed=completed)
        except Exception as error:
            doing = f"archive what the script saved (it is still in {self._paths.hosts})"
            return collector.facts, from_error(error, time.time(), doing=doing)
        if self._hosts and not self._keeps_hosts:
            with suppress(OSError):
                remove_tree(self._paths.hosts)
        return collector.facts, self._publish(collector.facts)

    def _publish(self, facts: dict[str, Any]) -> Failure | None:
        """Upload the archives if the output is in S3, and add their URIs to `facts`."""
        output = self._job.spec.output or ""
        archives: dict[str, Path] = {kind: Path(facts[kind]) for kind in ("model", "output") if kind in facts}
        if not (is_s3(output) and archives):
            return None
        try:
            from trainshed.supervisor.publishing import publish

            for kind, uri in publish(archives, remote_artifacts(output, self._job.name), self._recorder.record):
                facts[f"{kind}_uri"] = uri
        except Exception as error:
            return from_error(error, time.time(), doing=f"upload the archives (they are in {self._paths.output})")
        return None

    def _stop_request(self) -> StopRequest:
        return max(self._signalled, self._store.stop_request(self._job.id))

    def _on_sigterm(self, *_: object) -> None:
        self._signalled = StopRequest.NOW if self._signalled else StopRequest.GRACEFUL
