"""The names of jobs and tunings that the user has not named."""

import re
import time
from pathlib import Path

from trainshed.core.spec import JobSpec
from trainshed.core.spec_rules import MAX_NAME_LENGTH


def default_name(spec: JobSpec, length: int = MAX_NAME_LENGTH) -> str:
    """The script's or the image's name and the time in UTC, in the SDK's form: `train-2026-01-31-09-30-00-123`."""
    now = time.time()
    milliseconds = int(now % 1 * 1000)
    suffix = f"{time.strftime('-%Y-%m-%d-%H-%M-%S', time.gmtime(now))}-{milliseconds:03}"
    repository = re.split("[:@]", (spec.image or "").rpartition("/")[2])[0]
    in_ascii = _in_ascii(Path(spec.entry_point or repository).stem)
    stem = re.sub(r"[^A-Za-z0-9]+", "-", in_ascii)[: length - len(suffix)].strip("-")
    return (stem or "job") + suffix


def _in_ascii(text: str) -> str:
    """The text without its accents, and without the letters that ASCII lacks."""
    if text.isascii():
        return text
    import unicodedata  # few names need it

    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
