"""The `trainshed` command, which calls the Python API.

A command's module is imported when that command is run, and all of them for `trainshed --help`. So what is slow to
import, such as a server, boto3 or Optuna, is imported inside the command that needs it.
"""

import gc
import sys

_INTERRUPTED = 130  # the exit code after Ctrl-C
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # with Python's 700, the imports that come later set off dozens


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
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    _import_msgspec()
    import trainshed.client.api  # noqa: F401  (most of what any command imports)
    from trainshed.cli.app import run_app

    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    run_app()


def _import_msgspec() -> None:
    """Import msgspec without `typing_extensions`, which it loads if it can, but needs only on Pythons before ours."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import msgspec  # noqa: F401
    finally:
        del sys.modules["typing_extensions"]


def _comes_from_interrupt(error: BaseException | None) -> bool:
    """Whether an error is a Ctrl-C, or was raised in its place, as by a library whose import it has cut short."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _report_unless_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python cannot raise a Ctrl-C that comes during a finalizer, and would print it."""
    if not _comes_from_interrupt(unraisable.exc_value):
        sys.__unraisablehook__(unraisable)
