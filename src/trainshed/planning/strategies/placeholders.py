"""`{rank}` and its like, in a job's `args`."""

import re
from collections.abc import Sequence

from trainshed.core.errors import InputError, did_you_mean

_PLACEHOLDER = re.compile(r"\{(\{[a-z_]+\})\}|\{([a-z_]+)\}")  # an escaped one, or a name


def escape_placeholders(arg: str) -> str:
    """The form of `arg` that `fill_placeholders` turns back into it."""
    return re.sub(r"\{[a-z_]+\}", r"{\g<0>}", arg)


def fill_placeholders(args: Sequence[str], **values: object) -> list[str]:
    """Replace `{rank}` and its like. `{{rank}}` gives the text itself, and other braces mean nothing."""

    def replacement(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if not escaped and name not in values:
            known = [f"{{{key}}}" for key in values]
            raise InputError(
                f"Unknown placeholder {match[0]} in args; this job has {', '.join(known)}."
                f"{did_you_mean(match[0], known)} To pass the text itself, write {{{match[0]}}}."
            )
        return escaped or str(values[name])

    return [_PLACEHOLDER.sub(replacement, arg) for arg in args]
