"""The `trainshed` command, which calls the Python API.

A command's module is imported when that command is run, and all of them for `trainshed --help`. So what is slow to
import, such as a server, boto3 or Optuna, is imported inside the command that needs it.
"""

import gc

from trainshed.cli.command_line import hide_values


def main() -> None:
    """The entry point of the `trainshed` program."""
    hide_values()  # first, since `ps` shows them until then
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    import trainshed.client.api  # noqa: F401  (most of what any command imports)
    from trainshed.cli.app import run_app

    gc.freeze()
    gc.enable()
    run_app()
