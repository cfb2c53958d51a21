"""Turning what the hosts saved into the job's archives."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trainshed.parts import machine
from trainshed.parts.archives import write_archive
from trainshed.parts.files import is_within
from trainshed.parts.merging import Member, merge, on_disk
from trainshed.vocabulary import contract
from trainshed.vocabulary.plan import Host
from trainshed.vocabulary.text import some_of


class Collector:
    def __init__(self, hosts: Sequence[Host], warn: Callable[[str], None]) -> None:
        self.facts: dict[str, Any] = {}  # what has been written so far
        self._hosts = hosts
        self._warn = warn

    def archive(self, folder: Path, *, completed: bool) -> None:
        """Write an archive for each folder that holds anything. A completed job always has a model.tar.gz."""
        for fact, source in contract.ARCHIVED.items():
            members = self._merged(source)
            if members or (completed and fact == "model"):
                if leaving := [member.name for member in members if _leads_outside(member, source)]:
                    self._warn(f"{source}: these links are archived without what they lead to: {some_of(leaving)}")
                write_archive(members, folder / f"{fact}.tar.gz", threads=machine.usable_cpus())
                self.facts[fact] = str(folder / f"{fact}.tar.gz")
                if fact == "model":
                    self.facts["model_files"] = sum(not member.is_folder for member in members)

    def _merged(self, source: str) -> list[Member]:
        merged = merge({host.name: on_disk(host, source) for host in self._hosts})
        if merged.clashes:
            self._warn(f"{source}: hosts saved different content under one name: {some_of(merged.clashes)}")
        if merged.left_out:
            self._warn(f"{source}: sockets, FIFOs and devices cannot be kept: {some_of(merged.left_out)}")
        return merged.members


def _leads_outside(member: Member, folder: str) -> bool:
    if not stat.S_ISLNK(member.status.st_mode):
        return False
    root = f"{contract.OPT_ML}/{folder}"
    target = os.path.join(root, os.path.dirname(member.name), os.readlink(member.path))
    return not is_within(os.path.normpath(target), root)
