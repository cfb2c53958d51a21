"""A table on disk: for each save and rank, one `save-S.rank-R-of-N.npz` with a header and that rank's lanes.

Hosts need not share the folder. To load on as many ranks as saved, each needs only its own file.
"""

from __future__ import annotations

import json
import os
import re
import zipfile
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from trainshed_job.embeddings.layout import Layout

if TYPE_CHECKING:
    from trainshed_job.embeddings.table import Table

FORMAT = 1
_NAME = re.compile(r"save-(\d+)\.rank-(\d+)-of-(\d+)\.npz")


class CheckpointError(RuntimeError):
    """A checkpoint is absent, incomplete, damaged, or another table's."""


def save(table: Table, folder: str) -> None:
    world = table.world
    os.makedirs(folder, exist_ok=True)
    number = 1 + max(world.allgather_object(max((save for save, _, _ in _files(folder)), default=0), table.name))
    path = _path(folder, number, world.rank, world.size)
    header = {**_header(table), "format": FORMAT, "steps": table.steps}
    with open(f"{path}.partial", "wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **table.arrays())
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.partial", path)
    world.barrier()
    for name in os.listdir(folder):
        if (match := _NAME.match(name)) and int(match[1]) < number:
            with suppress(FileNotFoundError):  # by another rank of this host
                os.unlink(os.path.join(folder, name))
    world.barrier()


def load(table: Table, folder: str) -> None:
    number, ranks = _newest_whole(table, folder)
    steps = 0
    for writer in _writers(table, ranks):
        path = _path(folder, number, writer, ranks)
        try:
            with zipfile.ZipFile(path) as archive:
                steps = _checked_header(table, archive, path)["steps"]
                for name, array in table.arrays().items():
                    _read_lanes(table, archive, name, table.by_lane(array), Layout(table.rows, ranks).lanes_of(writer))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise CheckpointError(f"{path} is damaged: {error}") from None
    table.steps = max(table.world.allgather_object(steps, table.name))  # a rank of a tiny table may hold no lane


def _path(folder: str, number: int, rank: int, ranks: int) -> str:
    return os.path.join(folder, f"save-{number}.rank-{rank}-of-{ranks}.npz")


def _files(folder: str) -> set[tuple[int, int, int]]:
    matches = map(_NAME.fullmatch, os.listdir(folder) if os.path.isdir(folder) else ())
    return {(int(match[1]), int(match[2]), int(match[3])) for match in matches if match}


def _header(table: Table) -> dict[str, Any]:
    return {"rows": table.rows, "width": table.width, "optimizer": type(table.optimizer).__name__}


def _writers(table: Table, ranks: int) -> list[int]:
    """Those of so many ranks that wrote this one's lanes."""
    return sorted({lane % ranks for lane in table.layout.lanes_of(table.world.rank)})


def _newest_whole(table: Table, folder: str) -> tuple[int, int]:
    """The same answer, or the same error, on every rank."""
    world, present = table.world, _files(folder)
    saves = sorted({(number, ranks) for seen in world.allgather_object(present) for number, _, ranks in seen})
    if not saves:
        raise CheckpointError(f'{folder} holds no checkpoint of table "{table.name}".')
    needed = {(n, ranks): [(n, writer, ranks) for writer in _writers(table, ranks)] for n, ranks in saves}
    absent = world.allgather_object({save: [f for f in files if f not in present] for save, files in needed.items()})
    for save in reversed(saves):
        if not any(lacks[save] for lacks in absent):
            return save
    rank, files = next((rank, lacks[saves[-1]]) for rank, lacks in enumerate(absent) if lacks[saves[-1]])
    raise CheckpointError(f"The checkpoint is not whole: rank {rank} needs {_path(folder, *files[0])}.")


def _checked_header(table: Table, archive: zipfile.ZipFile, path: str) -> dict[str, Any]:
    with archive.open("header.npy") as member:
        header = json.loads(np.lib.format.read_array(member).tobytes())
    if header["format"] > FORMAT:
        raise CheckpointError(f"{path} was written by a newer Trainshed.")
    for key, value in _header(table).items():
        if header[key] != value:
            raise CheckpointError(f'{path} has {key} = {header[key]}, and table "{table.name}" has {value}.')
    return header


def _read_lanes(table: Table, archive: zipfile.ZipFile, name: str, own: Any, stored: range) -> None:
    """A lane at a time, and to the end, where the checksum is verified."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        np.lib.format.read_array_header_1_0(member)
        for lane in stored:
            values = np.frombuffer(member.read(own[0].nbytes), "<f4").reshape(own.shape[1:])
            if lane % table.world.size == table.world.rank:
                own[lane // table.world.size] = values
