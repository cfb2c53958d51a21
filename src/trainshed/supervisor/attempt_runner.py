"""Giving each attempt its hosts: they are reserved and get their files before it, and their results are fetched."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.contracts.api import JobDefinition
from trainshed.contracts.registry import CONTRACTS
from trainshed.core.errors import HostLostError, TrainshedError
from trainshed.core.failure import FailureKind, from_error
from trainshed.core.plan import EnvironmentRequest, Host, HostPlan
from trainshed.core.provenance import Versions
from trainshed.core.status import Phase, StopRequest
from trainshed.engines.api import Disks, Needs, Reservation
from trainshed.planning.host_plans import plan_hosts
from trainshed.runtimes.recipe import as_recorded, versions_in
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
from trainshed.supervisor.attempt import Attempt, Controls, Outcome
from trainshed.supervisor.checkpointing import Checkpointing
from trainshed.supervisor.host_source import HostSource
from trainshed.supervisor.recorder import Recorder
from trainshed.supervisor.warmth import Warmth
from trainshed.system.files import remove_tree
from trainshed.system.paths import JobPaths

if TYPE_CHECKING:
    from trainshed.supervisor.folder_uploads import FolderUploads


class AttemptRunner:
    """Runs a job's attempts on the hosts that its engine gives."""

    def __init__(
        self,
        store: Store,
        job: JobRecord,
        definition: JobDefinition,
        paths: JobPaths,
        source: HostSource,
        recorder: Recorder,
        stop_request: Callable[[], StopRequest],
        on_leftovers: Callable[[], None],
    ) -> None:
        self.hosts: list[Host] = []  # the latest, each with its folder on this machine
        self.disks: Disks | None = None  # of those hosts
        self.holds_only_copy = False  # so their folders must stay
        self._store = store
        self._job = job
        self._definition = definition
        self._paths = paths
        self._source = source
        self._engine = source.engine
        self._recorder = recorder
        self._stop_request = stop_request
        self._on_leftovers = on_leftovers
        self._lost_hosts = 0
        self.uploads: list[FolderUploads] = []
        sent_as_files = [output for output in CONTRACTS[job.kind].outputs(definition) if output.uri]
        if job.spec.tensorboard_output or sent_as_files:
            from trainshed.supervisor.folder_uploads import OutputUploads, TensorBoardUploads  # S3's client is slow

            self.uploads += [OutputUploads(output, paths, recorder) for output in sent_as_files]
            if job.spec.tensorboard_output:
                self.uploads.append(TensorBoardUploads(job, paths, recorder))

    def run_attempt(self, time_left_s: float) -> Outcome:
        """Reserve hosts, and run one attempt on them. The caller keeps its results, and releases the hosts."""
        try:
            self._pin_image()
        except TrainshedError as error:
            return _failed(Outcome(Phase.FAILED), error)
        needs = Needs.of(self._job.spec, self._job.resolution, self._recorder.attempt, self._lost_hosts)
        reservation = self._source.reserve(needs)
        if reservation is None:
            return Outcome(Phase.STOPPED)
        self._take_over(reservation)
        sources, recorder = reservation.disks.checkpoints, self._recorder
        with closing(Checkpointing(self._job.spec, self._paths, recorder.attempt, sources, recorder)) as checkpoints:
            return self._run_reserved(reservation, checkpoints, time_left_s)

    def _run_reserved(self, reservation: Reservation, checkpoints: Checkpointing, time_left_s: float) -> Outcome:
        """Restore the checkpoints, run the hosts, and then publish the checkpoints and fetch the results."""
        doing = f"restore the checkpoints from {checkpoints.location}"
        try:
            checkpoints.fetch(self._paths.restored)
            doing = "give the hosts their files"
            plans = self._send_files(reservation)
            if plans is None:
                return Outcome(Phase.STOPPED)
            checkpoints.note_restored()
        except (OSError, TrainshedError) as error:
            return _failed(Outcome(Phase.FAILED), error, doing)
        try:
            outcome = self._run_hosts(plans, checkpoints, time_left_s)
        except Exception as error:  # the checkpoints are still worth keeping
            outcome = _failed(Outcome(Phase.FAILED), error)
        for uploads in self.uploads:
            uploads.stop()
        outcome = self._fetch_results(reservation.disks, self._last_copy(checkpoints, outcome))
        self._lost_hosts += len({failure.host for failure in outcome.failures if failure.kind is FailureKind.LOST})
        return outcome

    def _pin_image(self) -> None:
        """Pull the job's image, if it has one, and bind the job to its digest."""
        facts = self._recorder.facts
        if self._job.spec.image:
            from trainshed.supervisor import job_image  # other jobs do not pay for it

            pinned = job_image.pin(facts.image or self._job.spec.image, self._recorder, self._stop_request)
            facts.image = pinned or facts.image

    def _take_over(self, reservation: Reservation) -> None:
        """Make the reserved hosts the job's, and clear their folders.

        Folders that an earlier supervisor left are set aside, since they may hold the only copy of a checkpoint.
        """
        if self.hosts:
            remove_tree(self._paths.hosts)
        elif self._paths.hosts.exists():
            self._on_leftovers()
            aside = self._paths.attempt(self._recorder.attempt - 1)
            aside.mkdir(parents=True, exist_ok=True)
            self._paths.hosts.rename(aside / "hosts")
        hosts = reservation.hosts
        wanted = self._job.spec.hosts
        self.hosts = [replace(host, folder=str(self._paths.hosts / host.name)) for host in hosts]
        self.disks = reservation.disks
        for warning in reservation.warnings:
            self._recorder.warn(warning)
        if len(hosts) < wanted:
            self._recorder.warn(f"Attempt {self._recorder.attempt} goes on with {len(hosts)} of the {wanted} hosts")
        if not self._engine.hosts_are_here:
            self._recorder.say(f"Hosts: {', '.join(f'{host.name} on {host.address}' for host in hosts)}")
            self._recorder.facts.nodes = {host.name: f"{host.address}:{host.tree}" for host in hosts}
            self._recorder.advance(Phase.DOWNLOADING, "Sending the code and the data")

    def _send_files(self, reservation: Reservation) -> list[HostPlan] | None:
        job, code = self._job, str(self._paths.code)
        requested, recorder = job.resolution.environment, self._recorder
        if requested.image:
            environment = replace(requested, image=recorder.facts.image)
        else:
            environment = as_recorded(requested, job.spec.python, recorder.versions, recorder)
        resolution = replace(job.resolution, environment=environment)
        plans = plan_hosts(self._definition, resolution, reservation.hosts, code, self._recorder.attempt)
        return reservation.disks.send_files(plans, self._paths.restored, self._recorder, self._stop_request)

    def _run_hosts(self, plans: Sequence[HostPlan], checkpoints: Checkpointing, time_left_s: float) -> Outcome:
        interruption = partial(self._store.runs.interruption, self._job.id)
        on_start = partial(self._on_start, plans[0].environment)
        warmth = Warmth(self._store, self._job, self._paths.home, self._recorder)
        place = warmth.place_for(plans[0].host)
        plans = [replace(plan, standbys=place) for plan in plans]
        controls = Controls(self._stop_request, interruption, checkpoints.look, warmth.on_ready, on_start, time_left_s)
        with closing(self._engine.start(plans)) as gang:
            self._recorder.facts.sandbox = self.hosts[0].sandbox.name
            self._recorder.advance(Phase.STARTING, "Preparing the hosts")
            import trainshed.supervisor.results  # noqa: F401  (now, while the agents work, rather than after them)

            return Attempt(gang, plans, self._job.spec, self._recorder, controls).run()

    def _on_start(self, request: EnvironmentRequest, environment: str, versions: Versions | None) -> None:
        """Note that the script is running, and with what."""
        facts = self._recorder.facts
        if not request.image:
            self._recorder.versions = versions or versions_in(Path(environment), request)
            facts.version_lines = "\n".join(self._recorder.versions.lines())
        facts.environment = environment
        facts.attempt_started_at = time.time()
        facts.started_at = facts.started_at or facts.attempt_started_at
        self._recorder.advance(Phase.TRAINING, "The script is running")
        for uploads in self.uploads if self._engine.hosts_are_here else []:
            uploads.follow(self.hosts)

    def _last_copy(self, checkpoints: Checkpointing, outcome: Outcome) -> Outcome:
        """Publish the checkpoints as the attempt has left them. If that fails, so does the attempt."""
        try:
            checkpoints.finish(completed=outcome.phase is Phase.COMPLETED)
        except Exception as error:
            self.holds_only_copy = True
            return _failed(outcome, error, f"publish the checkpoints (they are still in {self._paths.hosts})")
        return outcome

    def _fetch_results(self, disks: Disks, outcome: Outcome) -> Outcome:
        try:
            outputs = CONTRACTS[self._job.kind].outputs(self._definition)
            disks.fetch_results(outputs, self._recorder, with_checkpoints=self.holds_only_copy)
        except HostLostError as error:
            if outcome.phase is Phase.COMPLETED:
                return _failed(outcome, error)
            if not any(failure.kind is FailureKind.LOST for failure in outcome.failures):
                self._recorder.warn(f"What {error.host} had saved is not kept. {error}")
        except (OSError, TrainshedError) as error:
            self.holds_only_copy = True
            return _failed(outcome, error, "fetch what the script saved")
        return outcome


def _failed(outcome: Outcome, error: Exception, doing: str | None = None) -> Outcome:
    """The outcome with one more failure, for an error of Trainshed's own."""
    return Outcome(Phase.FAILED, [*outcome.failures, from_error(error, time.time(), doing=doing)], outcome.ran_s)
