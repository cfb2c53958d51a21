"""One run of a job's hosts, from their start until the last has gone."""

import math
import os
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from trainshed.core.events import (
    Arrived,
    Began,
    Departed,
    Dismiss,
    Event,
    Failed,
    Finished,
    Notice,
    Output,
    Progress,
    Ready,
    Release,
    Serving,
    Start,
    Stop,
)
from trainshed.core.failure import Failure, FailureKind, cause_first
from trainshed.core.plan import HostPlan
from trainshed.core.provenance import Versions
from trainshed.core.samples import Sample
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, StopRequest
from trainshed.core.text import duration_text, some_of
from trainshed.engines.api import Gang
from trainshed.supervisor.recorder import Recorder
from trainshed.supervisor.rendezvous import Rendezvous
from trainshed.system.paths import CONSOLE_VARIABLE

POLL_S = 0.1  # how often the store is asked whether the user wants a stop
_GRACE_AFTER_FAILURE_S = 3  # the peers of a dead rank are usually stuck, waiting for it


class Outcome(Struct, frozen=True):
    """How an attempt has ended."""

    phase: Phase
    failures: list[Failure] = []  # the first one leads
    ran_s: float = 0  # from the script's start


class Controls(Struct, frozen=True):
    """What an attempt asks of its supervisor."""

    stop_request: Callable[[], StopRequest]
    interruption: Callable[[], float | None]  # the grace, if one is asked for
    on_poll: Callable[[], None]
    on_ready: Callable[[Ready], None]
    on_start: Callable[[str, Versions | None], None]  # given the environment's folder, and the hosts' own word on it
    time_left_s: float


class Attempt:
    """The loop that reads the agents' events, starts their scripts together, and stops them when it must."""

    def __init__(
        self,
        gang: Gang,
        plans: Sequence[HostPlan],
        spec: JobSpec,
        recorder: Recorder,
        controls: Controls,
    ) -> None:
        self._gang = gang
        self._spec = spec
        self._recorder = recorder
        self._controls = controls
        host_of_rank = {
            process.rank: plan.host.name
            for plan in plans
            for process in plan.processes
            if process.uses_mpi and process.rank is not None
        }
        self._rendezvous = Rendezvous(host_of_rank, os.environ | spec.environment, recorder)
        self._is_interactive = CONSOLE_VARIABLE in os.environ
        self._hosts = len(plans)
        self._first_host = plans[0].host.name
        self._ready: dict[str, list[str]] = {}  # with their `Versions.lines`, if each has chosen its environment
        self._listings: dict[str, str] = {}
        self._accounted_for: set[str] = set()
        self._with_ranks = {plan.host.name for plan in plans}
        self._failures: list[Failure] = []
        self._verdict: Phase | None = None  # why we are stopping the hosts, if we are
        self._cut_short = False
        self._grace_s = math.inf
        self._started_at = math.inf

    def run(self) -> Outcome:
        """Returns once every agent has gone."""
        next_poll = 0.0
        self._controls.on_poll()
        while self._gang.is_running:
            for host, event in self._gang.receive(POLL_S):
                self._handle(host, event)
                if event is None or isinstance(event, Serving | Finished):
                    self._on_ranks_ended(host)
            self._serve_rendezvous()
            if self._recorder.failure:
                self._stop(Phase.FAILED, _GRACE_AFTER_FAILURE_S)
            if time.monotonic() >= next_poll:
                self._check_for_stops()
                self._controls.on_poll()
                next_poll = time.monotonic() + POLL_S / 2
        return self._outcome()

    def _handle(self, host: str, event: Event | None) -> None:
        """Act on one event. None stands for the end of a host's stream."""
        match event:
            case Output() | Notice():
                self._recorder.record(event)
            case Sample():
                self._recorder.add_sample(event, self._hosts)
            case Progress(phase, message):
                self._recorder.advance(phase, message)
            case Ready(environment, listings, packages):
                self._controls.on_ready(event)
                self._compare_listings(host, listings)
                self._on_ready(host, environment, packages)
            case Began() | Arrived():
                self._rendezvous.note(event)
            case Departed():
                self._rendezvous.note(event)
                self._gang.send(event)
            case Failed(failure):
                self._on_failure(failure)
            case Finished(cut_short):
                self._accounted_for.add(host)
                self._cut_short |= cut_short
            case None if host not in self._accounted_for:
                self._on_lost(host)

    def _on_failure(self, failure: Failure) -> None:
        if self._is_interactive and _is_users_quit(failure):
            self._cut_short = True
            self._stop(Phase.STOPPED, min(self._spec.stop_grace, _GRACE_AFTER_FAILURE_S))
        elif self._with_ranks or not failure.role:  # a server's end no longer matters
            self._fail(failure)

    def _on_ranks_ended(self, host: str) -> None:
        """Dismiss the servers once this was the last host with ranks."""
        if self._with_ranks == {host}:
            self._gang.send(Dismiss())
        self._with_ranks.discard(host)

    def _on_lost(self, host: str) -> None:
        self._cut_short = True
        if self._verdict is None or host in self._ready:  # one that is stopped before then leaves without a word
            self._fail(Failure(FailureKind.LOST, self._gang.explain_loss(host), time.time(), host))

    def _serve_rendezvous(self) -> None:
        decision = self._rendezvous.decide()
        if isinstance(decision, Release):
            self._gang.send(decision)
        elif decision and self._verdict is None:
            self._fail(decision)

    def _compare_listings(self, host: str, listings: dict[str, str]) -> None:
        """Fail the attempt if a host has listed a sharded channel differently from those before it."""
        for name, fingerprint in listings.items():
            if self._listings.setdefault(name, fingerprint) != fingerprint and self._verdict is None:
                message = f'Channel "{name}" changed while the hosts listed it, so their shards would not add up'
                self._fail(Failure(FailureKind.SETUP, message, time.time(), host))

    def _on_ready(self, host: str, environment: str, packages: list[str]) -> None:
        """Note that a host is prepared, and start the scripts if it was the last."""
        self._ready[host] = packages
        if len(self._ready) < self._hosts or self._verdict is not None:
            return
        versions = self._hosts_versions() if packages else None
        if self._verdict is not None:
            return
        self._gang.send(Start())
        self._started_at = time.monotonic()
        self._controls.on_start(environment, versions)

    def _hosts_versions(self) -> Versions:
        """The first host's versions, to which all are bound from the next attempt on.

        If hosts have different versions of one package, that attempt begins at once, before any script has run.
        """
        hosts = {name: Versions.from_lines(lines) for name, lines in self._ready.items()}
        first = hosts[self._first_host]
        releases = [
            {("python", host.python.rpartition(".")[0]), *((name, str(held)) for name, held in host.packages.items())}
            for host in hosts.values()
        ]
        odd = sorted(set.union(*releases) - set.intersection(*releases))
        if not odd:
            return first
        difference = f"The hosts' environments differ in {some_of(['-'.join(release) for release in odd], 6)}"
        has_clash = len({package for package, _ in odd}) < len(odd)
        if has_clash and self._recorder.versions is None:
            self._recorder.say(f"{difference}, so all start again with those of {self._first_host}")
            self._recorder.versions = first
            self._stop(Phase.INTERRUPTED, 0)
        else:
            self._recorder.warn(difference)
        return first

    def _fail(self, failure: Failure) -> None:
        self._failures.append(failure)
        self._stop(Phase.FAILED, min(self._spec.stop_grace, _GRACE_AFTER_FAILURE_S))

    def _check_for_stops(self) -> None:
        """Stop the hosts if the user has asked for that or for an interruption, or if the time is up."""
        request = self._controls.stop_request()
        if request:
            self._stop(Phase.STOPPED, 0 if request is StopRequest.NOW else self._spec.stop_grace)
            return
        if self._verdict is not None:
            return
        grace_s = self._controls.interruption()
        if grace_s is not None:
            self._recorder.advance(Phase.INTERRUPTED, f"The script has {duration_text(grace_s)} to save")
            self._stop(Phase.INTERRUPTED, grace_s)
        elif time.monotonic() - self._started_at >= self._controls.time_left_s:
            message = f"The job has reached its max_run of {duration_text(self._spec.max_run or 0)}"
            self._recorder.say(f"{message}, and is being stopped")
            self._recorder.advance(Phase.STOPPING, message)
            self._stop(Phase.MAX_RUNTIME_EXCEEDED, self._spec.stop_grace)

    def _stop(self, verdict: Phase, grace_s: float) -> None:
        """Tell the hosts to stop. The first verdict counts, and the shortest grace."""
        self._verdict = self._verdict or verdict
        if grace_s < self._grace_s:
            self._grace_s = grace_s
            self._gang.send(Stop(grace_s))

    def _outcome(self) -> Outcome:
        ran_s = max(0, time.monotonic() - self._started_at)
        if self._cut_short and self._verdict not in (None, Phase.FAILED):
            return Outcome(self._verdict, [], ran_s)
        failures = cause_first(self._failures)
        return Outcome(Phase.FAILED if failures or self._cut_short else Phase.COMPLETED, failures, ran_s)


def _is_users_quit(failure: Failure) -> bool:
    """Whether a rank that has a terminal was ended by Ctrl-C, or by quitting the debugger."""
    names_quit = "KeyboardInterrupt" in failure.message or "BdbQuit" in failure.message
    return failure.kind is FailureKind.SCRIPT and (names_quit or failure.signal == "SIGINT")
