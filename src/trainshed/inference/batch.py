"""`trainshed predict`: files through the workers, a few pieces at a time, and their answers in order."""

import asyncio
import json
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.client.spec_loader import absolute, missing
from trainshed.core.errors import InputError, TrainshedError
from trainshed.core.events import Notice
from trainshed.inference import answers, records
from trainshed.inference.deployment import Deployment
from trainshed.inference.pool import Limits, Pool
from trainshed.inference.records import CSV, JSON_LINES, NPY, Piece
from trainshed.inference.tables.settings import Choices, ModelInput
from trainshed.inference.worker import JSON, Answer, Request
from trainshed.storage.transfers.meter import Meter
from trainshed.system import trees
from trainshed.system.files import is_within, named_output

Report = Callable[[Notice], None]


class Task(NamedTuple):
    source: Path
    target: Path
    content_type: str


class Options(NamedTuple):
    accept: str | None = None
    rows: int = 256
    table: Choices = Choices()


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
                await _predict_file(pool, task, options, model, _Writer(task, output, meter, say), ahead)

    waiting, ahead = iter(tasks), 2 * limits.workers  # files at once, and pieces of each
    pool = Pool(deployment, limits._replace(batch=1), say)
    async with pool.running():
        model = await _model_input(pool)
        meter = Meter("Predicting", sum(task.source.stat().st_size for task in tasks), report)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(ahead):
                    group.create_task(take_files())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return meter.summary


async def _model_input(pool: Pool) -> ModelInput:
    """Ask a worker what rows its model takes. HTTP has no such method, so no client of `serve` can."""
    answer = await pool.ask(Request("describe input", "", "", "", "", b""))
    if answer.status != 200:
        raise TrainshedError(answer.cause)
    return ModelInput(**json.loads(answer.body))


async def _predict_file(
    pool: Pool, task: Task, options: Options, model: ModelInput, writer: "_Writer", ahead: int
) -> None:
    by_rows = CSV if task.target.suffix == ".csv" or records.media_type(task.content_type) == CSV else JSON_LINES
    accept = options.accept or (
        JSON if pool.has_own_output else JSON_LINES if ".json" in task.target.suffix else by_rows
    )
    asked: deque[tuple[Piece, asyncio.Future[Answer]]] = deque()
    for piece in records.pieces(task.source, task.content_type, options.rows, options.table, model, writer.note):
        asked.append((piece, pool.ask(Request("POST", "/invocations", piece.content_type, accept, "", piece.body))))
        if len(asked) >= ahead:
            await writer.write(*asked.popleft())
    while asked:
        await writer.write(*asked.popleft())


class _Writer:
    """Writes the answers to one file, and tells the user how that file was taken."""

    def __init__(self, task: Task, output: BinaryIO, meter: Meter, say: Callable[[str], None]) -> None:
        self._task = task
        self._output = output
        self._meter = meter
        self._say = say
        self._position = 0
        self._has_marked_formulas = False

    def note(self, text: str) -> None:
        self._say(f"{self._task.source.name}: {text}")

    async def write(self, piece: Piece, coming: asyncio.Future[Answer]) -> None:
        if (answer := await coming).status != 200:
            raise (InputError if answer.status < 500 else TrainshedError)(piece.explained(answer.cause))
        if self._position and answer.content_type == NPY:
            raise InputError("The answers to several pieces cannot be joined as NPY. Accept CSV or JSON Lines.")
        text = answers.checked(piece, answer)
        if text is not None and self._is_csv(answer):
            text = self._without_formulas(text)
        self._output.write(answer.body if text is None else text.encode(errors="surrogateescape"))
        self._meter.add(piece.position - self._position)
        self._position = piece.position

    def _is_csv(self, answer: Answer) -> bool:
        """A handler may write CSV without saying so. What starts as JSON does is left whole."""
        if records.media_type(answer.content_type) == CSV:
            return True
        return self._task.target.suffix.lower() == ".csv" and not answer.body.startswith((b"[", b"{"))

    def _without_formulas(self, text: str) -> str:
        safe = answers.without_formulas(text)
        if safe != text and not self._has_marked_formulas:
            self._has_marked_formulas = True
            self.note("answers that a spreadsheet would run as formulas start with an apostrophe; JSON Lines has none")
        return safe
