"""What a place holds besides the script's own files."""

OWN_FOLDER = ".trainshed"
WORK_PREFIX = ".trainshed-partial-"
WORK_FOLDER = f"{WORK_PREFIX}writer"  # in a folder, while a job writes to it

_HOSTS_FOLDER = f"{OWN_FOLDER}/hosts"


def is_reserved(name: str) -> bool:
    """Whether a name in a place is Trainshed's."""
    top = name.partition("/")[0]
    return top == OWN_FOLDER or top.startswith(WORK_PREFIX)


def own_version(host: str, name: str) -> str:
    """The name in a place of a host's own version of a file, for when an earlier host has written that name too."""
    return f"{_HOSTS_FOLDER}/{host}/{name}"


def split_own_version(stored_name: str) -> tuple[str, str] | None:
    """The host and the name that `own_version` was given, or None for any other name."""
    if not stored_name.startswith(f"{_HOSTS_FOLDER}/"):
        return None
    host, _, name = stored_name.removeprefix(f"{_HOSTS_FOLDER}/").partition("/")
    return (host, name) if name else None


def is_for_host(stored_name: str, host: str) -> bool:
    """Whether a file or folder of a place is any use to this host."""
    is_shared = not stored_name.startswith(f"{_HOSTS_FOLDER}/")
    return is_shared or f"{stored_name}/".startswith(own_version(host, ""))


def is_content(stored_name: str) -> bool:
    """Whether a name in a place is that of a script's file, shared or a host's own."""
    return not is_reserved(stored_name) or split_own_version(stored_name) is not None


def parents_of(name: str) -> list[str]:
    """The folders that hold a name, outermost first."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]
