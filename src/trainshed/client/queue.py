"""This machine's queue for those who look at it, and changing a waiting job's place in it."""

import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.core.errors import InputError
from trainshed.core.sagemaker import reference_to
from trainshed.core.sizes import size_text
from trainshed.core.text import counted, duration_text
from trainshed.runtimes.warm import standbys
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord
from trainshed.store.reservations import Room, Stage, Ticket
from trainshed.supervisor.queue import tending
from trainshed.supervisor.queue.demand import capacity_here
from trainshed.supervisor.queue.outlook import amounts_text, outside_users
from trainshed.system.gpus import visible_gpus


class Entry(NamedTuple):
    """A job that runs or waits."""

    name: str  # with its kind before it, unless it is a training job
    priority: int
    since: float  # when it joined the queue
    cpus: int  # of all its hosts, like the next two
    memory: int
    gpus: int
    devices: list[str]  # the GPUs that it holds, as nvidia-smi numbers them
    reason: str | None  # for which it waits

    @property
    def size(self) -> str:
        return amounts_text(Room(self.cpus, self.memory), self.gpus)


class Loaded(NamedTuple):
    """A framework that is kept loaded for the next job."""

    framework: str
    environment: str  # its folder
    memory: int | None  # None while it is being loaded
    kept_for: list[str]  # the jobs, tunings and executions that have asked for it
    until: float | None  # None while one of their jobs runs

    @property
    def summary(self) -> str:
        state = f"is loaded ({size_text(self.memory)})" if self.memory else "is being loaded"
        left = f", for another {duration_text(max(0, self.until - time.time()))}" if self.until else ""
        return f"{self.framework} {state} and waits for the next job{left}."


class Queue(NamedTuple):
    """What runs on this machine, and what waits for it."""

    capacity: Room
    gpus: int
    running: list[Entry]
    waiting: list[Entry]  # in turn
    other_gpu_users: dict[str, str]  # by the GPU's number
    loaded: list[Loaded]

    @property
    def summary(self) -> str:
        """How much of the machine is held, in a sentence."""
        memory = size_text(sum(entry.memory for entry in self.running), like=self.capacity.memory)
        parts = [
            f"{sum(entry.cpus for entry in self.running)} of {counted(self.capacity.cpus, 'core')}",
            f"{memory} of {size_text(self.capacity.memory)} of memory",
        ]
        if self.gpus:
            held = {device for entry in self.running for device in entry.devices}
            parts.append(f"{len(held)} of {counted(self.gpus, 'GPU')}")
        return f"Jobs hold {', '.join(parts[:-1])} and {parts[-1]}."


def present_queue(home: Path) -> Queue:
    """The queue as it is now. Looking sets it going again, if its watchers have been killed."""
    devices = {gpu.uuid: gpu.device for gpu in visible_gpus()}
    with open_store(home) as store:
        outlook = tending.tend(store, home)

    def entry(ticket: Ticket) -> Entry:
        request = ticket.request
        held = [devices.get(uuid, uuid) for uuid in ticket.gpus]
        reason = outlook.reason(ticket.job) if ticket.stage is Stage.WAITING else None
        name = reference_to(request.kind, request.name)
        return Entry(name, ticket.priority, ticket.since, *request.room, request.gpus, held, reason)

    turns = {job: turn for turn, job in enumerate(outlook.verdicts)}
    in_turn = sorted(outlook.tickets, key=lambda ticket: turns.get(ticket.job, len(turns)))
    running = [entry(ticket) for ticket in outlook.tickets if ticket.stage is not Stage.WAITING]
    waiting = [entry(ticket) for ticket in in_turn if ticket.stage is Stage.WAITING]
    others = {devices[uuid]: user for uuid, user in outside_users(devices, outlook.tickets).items()}
    return Queue(capacity_here(), len(devices), running, waiting, others, loaded_frameworks(home))


def loaded_frameworks(home: Path) -> list[Loaded]:
    """The frameworks that wait for a warm start."""
    loaded = []
    for standby in standbys.living(home):
        claims = standby.claims()
        ends = [claim.until for claim in claims if claim.until]
        until = max(ends, default=time.time()) if len(ends) == len(claims) else None
        record = standby.record
        loaded.append(
            Loaded(record.framework, record.environment, standby.memory, [each.run for each in claims], until)
        )
    return loaded


def move(job: JobRecord, home: Path, *, priority: int | None = None, now: bool = False) -> None:
    """Give a waiting job another priority. With `now`, it stops waiting for cores and memory."""
    with open_store(home) as store:
        with store.transaction():
            ticket = store.reservations.of_job(job.id)
            if ticket is None or ticket.stage is not Stage.WAITING:
                raise InputError(f"{job.name} is not waiting in the queue: it is {job.phase}.")
            if priority is not None:
                ticket.priority = priority
            if now:
                ticket.request = replace(ticket.request, capacity=None)
            store.reservations.put(ticket)
        tending.tend(store, home)
