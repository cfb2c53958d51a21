"""The `trainshed` command: a thin face on the Python API."""

import gc

from trainshed.cli.command_line import hide_values


def main() -> None:
    hide_values()  # first, since `ps` shows them until then
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    import trainshed.client.api  # noqa: F401  (most of what any command imports)
    from trainshed.cli.app import run_app

    gc.freeze()
    gc.enable()
    run_app()
