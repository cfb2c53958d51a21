"""The `trainshed` command: a thin face on the Python API."""

import gc


def main() -> None:
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    import trainshed.client.api  # noqa: F401  (most of what any command imports)
    from trainshed.cli.app import run_app

    gc.freeze()
    gc.enable()
    run_app()
