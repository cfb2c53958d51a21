"""The server in the background. Its stdout gets "ready", or why it cannot start."""

import os

from trainshed.core.errors import TrainshedError, explain
from trainshed.system import processes


def main(args: list[str]) -> None:
    processes.reset_signals()
    processes.fork(lambda: _serve(int(args[0]) if args else None))


def _serve(port: int | None) -> None:
    from trainshed.aws_api.main import serve

    try:
        serve(port, lambda _: _tell("ready"))
    except (TrainshedError, OSError) as error:
        _tell(explain(error))


def _tell(text: str) -> None:
    os.write(1, text.encode(errors="replace"))
    os.dup2(2, 1)
