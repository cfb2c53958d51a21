"""The `trainshed` command, which calls the Python API.

A command's module is imported when that command is run, and all of them for `trainshed --help`. So what is slow to
import, such as a server, boto3 or Optuna, is imported inside the command that needs it.
"""

import sys

_INTERRUPTED = 130  # the exit code after Ctrl-C


def main() -> None:
    """The entry point of the `trainshed` program. Wherever Ctrl-C strikes, it prints no traceback."""
    sys.unraisablehook = _report_unless_interrupt
    try:
        _run()
    except BaseException as error:
        if isinstance(error, SystemExit) or not _comes_from_interrupt(error):
            raise
        sys.exit(_INTERRUPTED)


def _run() -> None:
    from trainshed.cli.command_line import hide_values

    hide_values()  # first, since `ps` shows them until then
    from trainshed.cli.quick_imports import import_client

    import_client()
    from trainshed.cli.app import run_app

    run_app()


def _comes_from_interrupt(error: BaseException | None) -> bool:
    """Whether an error is a Ctrl-C, or was raised in its place, as by a library whose import it has cut short."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _report_unless_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python cannot raise a Ctrl-C that comes during a finalizer, and would print it."""
    if not _comes_from_interrupt(unraisable.exc_value):
        sys.__unraisablehook__(unraisable)
