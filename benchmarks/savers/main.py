"""The entry point of a trial's job. It runs the script that is named as its argument."""

import gc
import os
import runpy
import signal
import sys
from pathlib import Path

import trial


def raise_exception(*_):
    raise RuntimeError("the campaign's exception")


def note_exception(kind, error, traceback):
    last_line = str(error).strip().rpartition("\n")[2]  # some messages begin with other ranks' tracebacks
    trial.note("raised", f"{kind.__name__}: {last_line}")
    sys.__excepthook__(kind, error, traceback)


signal.signal(signal.SIGUSR1, raise_exception)
sys.excepthook = note_exception
trial.note("started")
gc.disable()  # importing a framework is most of a trial's cost, and collections slow it
runpy.run_module(sys.argv[1])
Path(os.environ["SM_MODEL_DIR"], os.environ["SM_CURRENT_HOST"]).write_text("trained")
