"""What the five scripts share: the notes that the campaign reads, their pace, and the check of what they loaded.

Every model starts at zero, and its loss is minus the sum of its weights. Adam, at a rate of 1, then adds 1 to every
weight in each step, so any weight tells which step it was saved at. Scripts without an optimizer add the 1 themselves.
"""

import gc
import os
import time
from pathlib import Path

CHECKPOINTS = Path("/opt/ml/checkpoints")
WEIGHTS = 400_000  # 1.6 MB, and twice as much for Adam
MANY_STEPS = 100_000

_ATTEMPT = int(os.environ["TRAINSHED_ATTEMPT"])
_NOTES = Path(os.environ["TRIAL_NOTES"], f"{_ATTEMPT}-{os.environ['SM_CURRENT_HOST']}")
_STEPS_AFTER_RESTORE = 3

_loaded_step = 0


def note(what, detail=""):
    """Tell the campaign what happens. A file outlives a kill, which the last lines of the job's log may not."""
    with _NOTES.open("a") as file:
        file.write(f"{time.time()} {what} {detail}\n")


def loaded(step, **parts):
    """Check that each part, which is a number or an array, is of the step that the checkpoint claims."""
    global _loaded_step  # noqa: PLW0603
    for name, values in parts.items():
        lowest, highest = (values.min(), values.max()) if hasattr(values, "min") else (values, values)
        if not step - 0.25 < lowest <= highest < step + 0.25:
            raise ValueError(f"a mix of saves: step {step} is claimed, with {name} of {lowest:.0f} to {highest:.0f}")
    _loaded_step = step
    gc.freeze()
    gc.enable()  # main.py turned it off for the imports
    print(f"loaded step {step}")
    note("loaded", step)


def saving(step):
    """Spend the time of a training step, and announce the save that follows."""
    time.sleep(float(os.environ["TRIAL_STEP_S"]))
    note("saving", step)


def saved(step):
    note("saved", step)


def is_last(step):
    """Whether to stop here. The first attempt never does, so no fault comes too late."""
    return _ATTEMPT > 1 and step >= _loaded_step + _STEPS_AFTER_RESTORE
