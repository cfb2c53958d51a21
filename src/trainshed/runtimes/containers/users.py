"""The user that an image's processes run as."""

import errno
import os
from pathlib import Path

from msgspec import Struct

from trainshed.core.errors import TrainshedError
from trainshed.runtimes.containers.root import Root
from trainshed.system import linux, seccomp

# Docker's default capabilities, less CAP_MKNOD, since nothing here limits the devices that it could make.
_KEPT_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 29, 31}
_CALLS_THAT_NAME_USERS = (
    "chown fchown fchownat lchown setgroups setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid"
)
_FIELDS_OF_PASSWD = 7
_FIELDS_OF_GROUP = 4
_LARGEST_ID = 2**31 - 1


class User(Struct, frozen=True):
    """A user of an image."""

    id: int
    group: int
    other_groups: list[int]
    home: str


def user_of(root: Root, written: str) -> User:
    """The user that an image names as `USER` or `USER:GROUP`, each a name or a number. With none, it is root."""
    name, _, group_name = written.partition(":")
    name = name or "0"
    accounts = _rows(root, "/etc/passwd", _FIELDS_OF_PASSWD)
    groups = _rows(root, "/etc/group", _FIELDS_OF_GROUP)
    user_id = _id_of(name, accounts, "user", "/etc/passwd")
    unlisted = [name, "", str(user_id), "0", "", "/", ""]
    account = next((row for row in accounts if name in (row[0], row[2])), unlisted)
    own_name, _, _, own_group, _, home, _ = account
    group = _id_of(group_name or own_group, groups, "group", "/etc/group")
    others = [] if group_name else [int(number) for _, _, number, members in groups if own_name in members.split(",")]
    return User(user_id, group, others, home or "/")


def has_all_users() -> bool:
    """Whether this process can really become other users, as root can outside a user namespace of one user."""
    ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return os.geteuid() == 0 and sum(int(count) for _, _, count in ranges) > 1


def become(user: User) -> None:
    """Make this process that user, with no more privileges than a container has."""
    if has_all_users():
        linux.limit_capabilities(_KEPT_CAPABILITIES)
        os.setgroups([user.group, *user.other_groups])
        os.setgid(user.group)
        os.setuid(user.id)
    else:
        _appear_as(user)
        linux.limit_capabilities(_KEPT_CAPABILITIES)


def _appear_as(user: User) -> None:
    """Enter a user namespace in which this process, and every file of its owner's, has the user's ids.

    No other user exists there. Servers such as nginx would fail when they hand files and workers to one, so those
    calls succeed without doing anything.
    """
    linux.enter_user_namespace(user.id, user.group)
    try:
        seccomp.skip_calls(_CALLS_THAT_NAME_USERS.split())
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EINVAL):  # with no filters, only such servers fail
            raise


def _rows(root: Root, path: str, field_count: int) -> list[list[str]]:
    """The well-formed lines of the image's /etc/passwd or /etc/group, each as its fields."""
    rows = (line.split(":") for line in root.read(path).splitlines())
    return [row for row in rows if len(row) == field_count and _is_id(row[2])]


def _id_of(name: str, rows: list[list[str]], kind: str, file: str) -> int:
    """The number that a name of a user or a group is, or stands for."""
    if _is_id(name):
        return int(name)
    for row in rows:
        if row[0] == name:
            return int(row[2])
    if name == "root":
        return 0
    raise TrainshedError(f"The image is to run as the {kind} {name!r}, which its {file} does not have.")


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) <= len(str(_LARGEST_ID)) and int(text) <= _LARGEST_ID
