"""The command group, and how errors become messages and exit codes."""

import io
import os
import sys
from collections import UserDict
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from trainshed import __version__
from trainshed.cli.terminal import EXIT_CODES, REFUSED
from trainshed.core.errors import InputError, TrainshedError, explain
from trainshed.core.status import Status
from trainshed.system import processes


class _Imported(UserDict[str, Any]):
    """Holds where each command is, so that one does not pay for importing all."""

    def __getitem__(self, name: str) -> Any:
        module, _, attribute = self.data[name].partition(":")
        return getattr(import_module(f"trainshed.cli.{module}"), attribute)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (TrainshedError, OSError) as error:
            click.echo(f"{click.style('Error:', fg='red')} {explain(error)}", err=True)
            ctx.exit(REFUSED if isinstance(error, InputError) else EXIT_CODES[Status.FAILED])
        except KeyboardInterrupt:
            ctx.exit(EXIT_CODES[Status.STOPPED])


@click.group(
    cls=_Commands,
    commands=_Imported(
        {
            "run": "run:run",
            "list": "jobs:list_",
            **{name: f"jobs:{name}" for name in ("show", "logs", "wait", "stop", "interrupt", "resume", "rm")},
            "tune": "tune:tune",
            "report": "report:report",
            "ui": "report:ui",
            "serve": "serve:serve",
            "predict": "serve:predict",
            "exec": "server:exec_",
            "server": "server:server",
            "horovodrun": "horovodrun:horovodrun",
            "bandwidth": "bandwidth:bandwidth",
            "gc": "gc:gc",
            "doctor": "doctor:doctor",
        }
    ),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="trainshed")
def app() -> None:
    """Run Amazon SageMaker training scripts unchanged on your own machines."""


def run_app() -> None:
    for _ in range(3):  # were stdin closed, a lock file would take its number and then be replaced
        if (descriptor := os.open(os.devnull, os.O_RDWR)) > 2:
            os.close(descriptor)
            break
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    processes.allow_forking()
    try:
        app(prog_name="trainshed")
    except SystemExit as ending:
        with suppress(OSError, AttributeError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(ending.code or 0))  # nothing is left open, and taking modules apart costs 10 ms
        raise
