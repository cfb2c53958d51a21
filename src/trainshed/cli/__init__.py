"""The `trainshed` command: a thin face on the Python API."""

import gc


def main() -> None:
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    from trainshed.cli.app import run_app

    gc.freeze()
    gc.enable()
    run_app()
