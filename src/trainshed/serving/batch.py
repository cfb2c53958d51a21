"""`trainshed predict`: files through the workers, a few pieces at a time, and their answers in order."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.client.loading import absolute, missing
from trainshed.parts import trees
from trainshed.parts.files import is_within, named_output
from trainshed.parts.storage.meter import Meter
from trainshed.serving import records
from trainshed.serving.deployment import Deployment
from trainshed.serving.pool import Limits, Pool
from trainshed.serving.records import CSV, JSON_LINES, NPY, Piece
from trainshed.serving.worker import JSON, Answer, Request
from trainshed.vocabulary.errors import InputError, TrainshedError
from trainshed.vocabulary.events import Notice

Report = Callable[[Notice], None]


class Task(NamedTuple):
    source: Path
    target: Path
    content_type: str


class Options(NamedTuple):
    accept: str | None = None
    rows: int = 256
    has_header: bool | None = None


def plan(given: str, output: str, content_type: str | None) -> list[Task]:
    """A folder's files each give NAME.out, as in SageMaker's batch transform."""
    source, target = Path(absolute("", given)), Path(absolute("", output))
    if not source.exists():
        raise missing("The input", str(source))
    if is_within(os.path.realpath(target), os.path.realpath(source)):
        raise InputError(f"--output must lie outside the input, {source}.")
    if source.is_dir():
        names = [e.name for e in trees.walk(str(source), keep_links=False) if not e.is_folder and e.link is None]
        pairs = [(source / name, target / f"{name}.out") for name in names if "/." not in f"/{name}"]
    else:
        pairs = [(source, target / f"{source.name}.out" if target.is_dir() or output.endswith("/") else target)]
    if not pairs:
        raise InputError(f"{source} holds no file.")
    if source.is_dir() and target.is_file():
        raise InputError(f"The input is a folder, so --output must be one too, and {target} is a file.")
    if not content_type and (unknown := [path for path, _ in pairs if path.suffix.lower() not in records.TYPES]):
        raise InputError(
            f"The name of {unknown[0]} does not tell what it holds. Give --content-type, such as text/csv."
        )
    return [Task(path, out, content_type or records.TYPES[path.suffix.lower()]) for path, out in pairs]


async def predict(deployment: Deployment, limits: Limits, tasks: list[Task], options: Options, report: Report) -> str:
    """Each output appears whole or not at all. Returns how much was read in what time."""

    def say(text: str) -> None:
        report(Notice(time.time(), text))

    async def take_files() -> None:
        for task in waiting:
            with named_output(task.target, durable=len(tasks) == 1) as output:
                await _predict_file(pool, task, options, _Writer(output, meter), ahead, say)

    waiting, ahead = iter(tasks), 2 * limits.workers  # files at once, and pieces of each
    pool = Pool(deployment, limits._replace(batch=1), say)
    async with pool.running():
        meter = Meter("Predicting", sum(task.source.stat().st_size for task in tasks), report)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(ahead):
                    group.create_task(take_files())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return meter.summary


async def _predict_file(
    pool: Pool, task: Task, options: Options, writer: "_Writer", ahead: int, say: Callable[[str], None]
) -> None:
    by_rows = CSV if task.target.suffix == ".csv" or task.content_type == CSV else JSON_LINES
    accept = options.accept or (
        JSON if pool.has_own_output else JSON_LINES if ".json" in task.target.suffix else by_rows
    )
    asked: deque[tuple[Piece, asyncio.Future[Answer]]] = deque()
    for piece in records.pieces(task.source, task.content_type, options.rows, options.has_header, say):
        asked.append((piece, pool.ask(Request("POST", "/invocations", task.content_type, accept, "", piece.body))))
        if len(asked) >= ahead:
            await writer.write(*asked.popleft())
    while asked:
        await writer.write(*asked.popleft())


class _Writer:
    def __init__(self, output: BinaryIO, meter: Meter) -> None:
        self._output = output
        self._meter = meter
        self._position = 0

    async def write(self, piece: Piece, coming: asyncio.Future[Answer]) -> None:
        if (answer := await coming).status != 200:
            raise (InputError if answer.status < 500 else TrainshedError)(piece.explained(answer.cause))
        is_text = answer.content_type.startswith(("text/", JSON))
        if self._position and answer.content_type == NPY:
            raise InputError("The answers to several pieces cannot be joined as NPY. Accept CSV or JSON Lines.")
        self._output.write(answer.body + b"\n" * (is_text and not answer.body.endswith(b"\n")))
        self._meter.add(piece.position - self._position)
        self._position = piece.position
