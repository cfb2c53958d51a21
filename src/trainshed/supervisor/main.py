"""A job's life: run attempts until one is the last, keep what they saved, and record the verdict."""

import math
import os
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed.engines.api import Engine
from trainshed.engines.choosing import engine_for
from trainshed.parts import processes
from trainshed.parts.files import remove_tree
from trainshed.parts.paths import JobPaths, remote_artifacts
from trainshed.parts.sandbox import linux
from trainshed.parts.store.database import Store, open_store
from trainshed.parts.store.records import JobRecord
from trainshed.supervisor.attempt import POLL_S, Outcome
from trainshed.supervisor.hosting import Hosting
from trainshed.supervisor.recorder import Recorder
from trainshed.supervisor.restarts import Restart, Restarts
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.failure import Failure, FailureKind, cause_first, from_error
from trainshed.vocabulary.locations import is_s3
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
    with open_store(home) as store:
        paths, job = JobPaths.of(home, name), store.get(name)
        _raise_file_limit(max(1024, 100 + 4 * job.spec.hosts))
        Supervisor(store, job, paths, engine_for(job.spec, paths)).run()


def _raise_file_limit(wanted: int) -> None:
    """Each host takes up to four descriptors here, and macOS starts with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Supervisor:
    def __init__(self, store: Store, job: JobRecord, paths: JobPaths, engine: Engine) -> None:
        self._store = store
        self._job = job
        self._paths = paths
        self._engine = engine
        self._recorder = Recorder(store, job, paths)
        self._hosting = Hosting(store, job, paths, engine, self._recorder, self._stop_request)
        self._signalled = StopRequest.NONE
        self._time_left_s = job.spec.max_run or math.inf

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._recorder.learn(supervisor_pid=os.getpid())
        try:
            outcome = self._run_attempts()
        except Exception as error:
            outcome = Outcome(Phase.FAILED, [from_error(error, time.time())])
        finally:
            self._engine.release()
        facts, trouble = self._collect(completed=outcome.phase is Phase.COMPLETED)
        self._paths.reserve.unlink(missing_ok=True)
        failures = cause_first([*outcome.failures, *filter(None, (self._recorder.failure, trouble))])
        phase = Phase.FAILED if failures else outcome.phase
        message = failures[0].headline if failures else f"The job has ended: {phase}"
        self._store.end(self._job.id, phase, message, failures=failures, **facts)

    def _run_attempts(self) -> Outcome:
        restarts = Restarts(self._job.spec.max_restarts)
        self._begin_attempt("the job is resumed")
        while True:
            outcome = self._hosting.run_attempt(self._time_left_s)
            self._engine.release()
            self._recorder.finish_metrics()
            self._time_left_s -= outcome.ran_s
            restart = None if self._hosting.holds_only_copy or self._recorder.failure else restarts.after(outcome)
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

    def _collect(self, *, completed: bool) -> tuple[dict[str, Any], Failure | None]:
        """Keep what the hosts saved, and then clear them away. If it cannot be kept, they stay."""
        from trainshed.supervisor.artifacts import Collector

        self._recorder.advance(Phase.UPLOADING, "Writing the archives")
        collector = Collector(self._hosting.hosts, self._recorder.warn)
        try:
            collector.archive(self._paths.artifacts(self._job.spec.output), completed=completed)
        except Exception as error:
            doing = f"archive what the script saved (it is still in {self._paths.hosts})"
            return collector.facts, from_error(error, time.time(), doing=doing)
        if self._hosting.hosts and not self._hosting.holds_only_copy:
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
