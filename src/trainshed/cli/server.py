"""`trainshed server` and `trainshed exec`."""

import os
import shlex
import signal
from typing import TYPE_CHECKING

import click

from trainshed.cli import terminal
from trainshed.core.errors import InputError
from trainshed.system import server_port

if TYPE_CHECKING:
    from trainshed.aws_api.access import Access


@click.command(short_help="Serve the SageMaker API, with S3 and the web page.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: the one that it had before, or any free one.")
@click.option("--detach", "-d", is_flag=True, help="Start it in the background, unless it runs, and print its address.")
@click.option("--stop", is_flag=True, help="End the one that runs. Jobs go on, and endpoints return with it.")
@click.option("--env", "prints_variables", is_flag=True, help="As --detach, but print the variables for a shell.")
def server(port: int | None, detach: bool, stop: bool, prints_variables: bool) -> None:
    """Answer the SageMaker SDK, boto3 and the AWS CLI on loopback. `trainshed exec` starts it by itself."""
    from trainshed.aws_api import access, control

    if stop:
        click.echo("The server has ended." if control.stop() else "No server is running.")
    elif prints_variables:
        running = control.ensure_running(terminal.reporter, port)
        _print_for_shell(access.client_variables(running, os.environ))
    elif detach:
        _announce(control.ensure_running(terminal.reporter, port))
    else:
        from trainshed.aws_api.main import serve

        serve(port, _announce)


def _print_for_shell(wanted: dict[str, str]) -> None:
    """Print the commands that turn this shell's variables into the wanted ones."""
    for name in sorted(wanted.keys() | os.environ.keys()):
        if name not in wanted:
            click.echo(f"unset {shlex.quote(name)}")
        elif wanted[name] != os.environ.get(name):
            click.echo(f"export {name}={shlex.quote(wanted[name])}")


def _announce(found: "Access") -> None:
    click.echo(f"The API is at {found.url}\nThe page is at {found.url}/?token={found.token}")


@click.command(
    "exec",
    short_help="Run a command with the SageMaker SDK pointed at Trainshed.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def exec_(command: tuple[str, ...]) -> None:
    """Run COMMAND so that the SageMaker SDK, boto3 and the AWS CLI reach Trainshed's server, and not AWS.

    \b
    Example: trainshed exec -- python launch.py
    """
    from trainshed.aws_api import access, control

    variables = access.client_variables(control.ensure_running(terminal.reporter), os.environ)
    server_port.hold(variables)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        advice = f" Try: trainshed exec -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InputError(f"Cannot run {command[0]}: {error.strerror}.{advice}") from None
