"""Which steps a `checkpoints` place holds, read as a person would read it: from plain files, and without Trainshed."""

import io
import itertools
import json
import os
import pickletools
import re
import shutil
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any


class FolderPlace:
    def __init__(self, folder: Path) -> None:
        self.location = str(folder)
        self._folder = folder

    def names(self) -> set[str]:
        paths = (Path(parent, name) for parent, _, names in os.walk(self._folder) for name in names)
        return _without_trainsheds(str(path.relative_to(self._folder)) for path in paths)

    def read(self, name: str) -> bytes:
        """A file's content, or nothing if there is no such file."""
        with suppress(FileNotFoundError):
            return (self._folder / name).read_bytes()
        return b""

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class BucketPlace:
    def __init__(self, bucket: Any) -> None:
        self.location = bucket.uri
        self._bucket = bucket

    def names(self) -> set[str]:
        return _without_trainsheds(self._keys())

    def read(self, name: str) -> bytes:
        """An object's content, or nothing if there is no such object."""
        with suppress(self._bucket.client.exceptions.NoSuchKey):
            return self._bucket.get(name)
        return b""

    def clear(self) -> None:
        for key in self._keys():
            self._bucket.client.delete_object(Bucket=self._bucket.name, Key=key)

    def copy_to(self, folder: Path) -> None:
        """Download every object, Trainshed's own included."""
        for key in self._keys():
            if not key.endswith("/"):
                (folder / key).parent.mkdir(parents=True, exist_ok=True)
                (folder / key).write_bytes(self.read(key))

    def _keys(self) -> list[str]:
        pages = self._bucket.client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


Place = FolderPlace | BucketPlace


def _without_trainsheds(names: Iterable[str]) -> set[str]:
    """Leave out the mirror's own staging and journal."""
    return {name for name in names if "/.trainshed" not in f"/{name}"}


def steps_with(place: Place, *templates: str) -> set[int]:
    """The steps for which every one of these files is there. `{}` in a template stands for the step."""
    names = place.names()
    candidates = {int(number) for name in names for number in re.findall(r"\d+", name)}
    return {step for step in candidates if all(template.format(step) in names for template in templates)}


def trainer_steps(place: Place) -> set[int]:
    files = ("config.json", "model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json")
    return steps_with(place, *(f"checkpoint-{{}}/{name}" for name in files))


def dcp_steps(place: Place) -> set[int]:
    return steps_with(place, "step-{}/.metadata", "step-{}/__0_0.distcp", "step-{}/__1_0.distcp")


def manager_steps(place: Place) -> set[int]:
    """The steps that the file `checkpoint` lists, if their files are there."""
    listed = {int(step) for step in re.findall(rb'ckpt-(\d+)"', place.read("checkpoint"))}
    return listed & steps_with(place, "ckpt-{}.index", "ckpt-{}.data-00000-of-00001")


def keras_steps(place: Place) -> set[int]:
    metadata = place.read("backup/training_metadata.json")
    if metadata and "backup/latest.weights.h5" in place.names():
        return {json.loads(metadata)["epoch"]}
    return set()


def lightning_steps(place: Place) -> set[int]:
    """The step of last.ckpt. Its pickle is only scanned, since loading it would need PyTorch."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(place.read("last.ckpt")))
    except zipfile.BadZipFile:
        return set()
    pickled = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
    values = (value for operation, value, _ in pickletools.genops(pickled) if "PUT" not in operation.name)
    return {next(value for key, value in itertools.pairwise(values) if key == "global_step")}
