"""Moving the credentials in `git+https://` requirements into variables.

uv passes a repository's address to git as an argument, which every user of the machine can read with `ps`.
"""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from trainshed.runtimes.requirement_files import with_variables

_ADDRESS = re.compile(r"git\+(?P<scheme>https?://)(?P<credentials>[^/\s]+)@(?P<host>[^/\s]+)(?P<path>[^@#?\s]*)")
# git runs this in a shell, whose `printf` is built in and so has no command line.
_HELPER = '!f() {{ printf \'username=%s\\npassword=%s\\n\' "${name}_USER" "${name}_PASSWORD"; }}; f'


def without_credentials(requirements: str) -> str:
    """The same text, with no user and no password in its git addresses."""
    return _ADDRESS.sub(r"git+\g<scheme>\g<host>\g<path>", requirements)


def variables(lines: Iterable[str]) -> dict[str, str]:
    """Variables that give git the credentials in these requirements, after the settings that the user's own give."""
    found: dict[str, str] = {}
    by_repository = []
    by_host = []
    for number, address in enumerate(_addresses(lines)):
        name = f"TRAINSHED_GIT_{number}"
        user, _, password = with_variables(address["credentials"]).partition(":")
        found |= {f"{name}_USER": unquote(user), f"{name}_PASSWORD": unquote(password)}
        host = address["scheme"] + with_variables(address["host"])
        helper = _HELPER.format(name=name)
        by_repository.append((f"credential.{host}{with_variables(address['path'])}.helper", helper))
        by_host.append((f"credential.{host}.helper", helper))  # for submodules
    if not found:
        return {}
    # An empty helper switches off the user's own, which might answer first, or store the token.
    settings = [*((key, "") for key, _ in by_host), *by_repository, *by_host]
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        found |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return found | {"GIT_CONFIG_COUNT": str(first + len(settings))}


def _addresses(lines: Iterable[str]) -> Iterator[re.Match[str]]:
    for line in lines:
        yield from _ADDRESS.finditer(line)
