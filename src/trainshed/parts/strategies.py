"""From hosts to processes. A strategy is arithmetic: it starts nothing and knows no engine."""

import re
from collections.abc import Sequence

from trainshed.vocabulary.errors import InputError, did_you_mean
from trainshed.vocabulary.plan import Host, Process
from trainshed.vocabulary.spec import JobSpec

_PLACEHOLDER = re.compile(r"\{(\{[a-z_]+\})\}|\{([a-z_]+)\}")


def place(spec: JobSpec, command: Sequence[str], hosts: Sequence[Host]) -> dict[str, list[Process]]:
    """The processes of each host. With no distribution, the script runs once on every host."""
    placed = {}
    for rank, host in enumerate(hosts):
        args = fill_placeholders(spec.args, rank=rank, world_size=len(hosts), host=host.name)
        placed[host.name] = [Process(rank, [*command, *args])]
    return placed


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
