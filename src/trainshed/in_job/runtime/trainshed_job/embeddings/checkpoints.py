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
    """Write this rank's file of a new save. Once all ranks have, delete the older saves. All must call it."""
    world = table.world
    os.makedirs(folder, exist_ok=True)
    own_newest = max((save for save, _, _ in _files(folder)), default=0)
    number = 1 + max(world.allgather_object(own_newest, table.name))
    path = _path(folder, number, world.rank, world.size)
    header = {**_header(table), "format": FORMAT, "steps": table.steps}
    with open(f"{path}.partial", "wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **table.arrays())
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.partial", path)
    world.barrier()
    for name in os.listdir(folder):
        match = _NAME.match(name)  # also a partial file
        if match and int(match[1]) < number:
            with suppress(FileNotFoundError):  # by another rank of this host
                os.unlink(os.path.join(folder, name))
    world.barrier()


def load(table: Table, folder: str) -> None:
    """Read this rank's lanes from the newest save that is whole. All ranks must call it."""
    number, ranks = _newest_whole(table, folder)
    steps = 0
    for writer in _writers(table, ranks):
        path = _path(folder, number, writer, ranks)
        stored_lanes = Layout(table.rows, ranks).lanes_of(writer)
        try:
            with zipfile.ZipFile(path) as archive:
                steps = _checked_header(table, archive, path)["steps"]
                for name, array in table.arrays().items():
                    _read_lanes(table, archive, name, table.by_lane(array), stored_lanes)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise CheckpointError(f"{path} is damaged: {error}") from None
    table.steps = max(table.world.allgather_object(steps, table.name))  # a rank of a tiny table may hold no lane


def _path(folder: str, number: int, rank: int, ranks: int) -> str:
    return os.path.join(folder, f"save-{number}.rank-{rank}-of-{ranks}.npz")


def _files(folder: str) -> set[tuple[int, int, int]]:
    """The folder's checkpoint files, each as the number of its save, its rank, and the number of ranks."""
    matches = map(_NAME.fullmatch, os.listdir(folder) if os.path.isdir(folder) else ())
    return {(int(match[1]), int(match[2]), int(match[3])) for match in matches if match}


def _header(table: Table) -> dict[str, Any]:
    """What a checkpoint and the table that loads it must agree on."""
    return {"rows": table.rows, "width": table.width, "optimizer": type(table.optimizer).__name__}


def _writers(table: Table, ranks: int) -> list[int]:
    """Which ranks, of a save by so many, wrote the lanes that this rank holds now."""
    return sorted({lane % ranks for lane in table.layout.lanes_of(table.world.rank)})


def _newest_whole(table: Table, folder: str) -> tuple[int, int]:
    """The number of the newest save of which every rank has the files that it needs, and how many ranks wrote it.

    Every rank gets the same answer, or the same error.
    """
    world = table.world
    present = _files(folder)
    saves = sorted({(number, ranks) for seen in world.allgather_object(present) for number, _, ranks in seen})
    if not saves:
        raise CheckpointError(f'{folder} holds no checkpoint of table "{table.name}".')
    missing_here = {}
    for number, ranks in saves:
        needed = [(number, writer, ranks) for writer in _writers(table, ranks)]
        missing_here[number, ranks] = [file for file in needed if file not in present]
    missing_by_rank = world.allgather_object(missing_here)
    for save in reversed(saves):
        if not any(missing[save] for missing in missing_by_rank):
            return save
    newest = saves[-1]
    rank = next(rank for rank, missing in enumerate(missing_by_rank) if missing[newest])
    file = missing_by_rank[rank][newest][0]
    raise CheckpointError(f"The checkpoint is not whole: rank {rank} needs {_path(folder, *file)}.")


def _checked_header(table: Table, archive: zipfile.ZipFile, path: str) -> dict[str, Any]:
    """A file's header. Raises if its format is newer than ours, or it is another table's."""
    with archive.open("header.npy") as member:
        header = json.loads(np.lib.format.read_array(member).tobytes())
    if header["format"] > FORMAT:
        raise CheckpointError(f"{path} was written by a newer Trainshed.")
    for key, value in _header(table).items():
        if header[key] != value:
            raise CheckpointError(f'{path} has {key} = {header[key]}, and table "{table.name}" has {value}.')
    return header


def _read_lanes(table: Table, archive: zipfile.ZipFile, name: str, own: Any, stored: range) -> None:
    """Copy into `own` those of a stored array's lanes that this rank holds. `stored` has the lanes' numbers.

    It reads a lane at a time, and to the end, where the checksum is verified.
    """
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        np.lib.format.read_array_header_1_0(member)
        for lane in stored:
            values = np.frombuffer(member.read(own[0].nbytes), "<f4").reshape(own.shape[1:])
            if lane % table.world.size == table.world.rank:
                own[lane // table.world.size] = values
