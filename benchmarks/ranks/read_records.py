"""Time epochs of each channel into `.batch(1024)`. All readers are in this one process, and take turns."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tensorflow as tf

DATA, RECORDS, EPOCHS = Path(sys.argv[1]), int(sys.argv[2]), 4


def reader_class(folders: list[str]) -> type:
    """Both packages have one name."""
    for name in [name for name in sys.modules if name.startswith("sagemaker_tensorflow")]:
        del sys.modules[name]
    sys.path[:0] = folders
    return importlib.import_module("sagemaker_tensorflow").PipeModeDataset


def fed_by_cat(file: Path, framing: str) -> tf.data.Dataset:
    folder = tempfile.mkdtemp(dir="/opt/ml")
    Path(folder, "inputdataconfig.json").write_text(json.dumps({"data": {"TrainingInputMode": "Pipe"}}))
    fifos = [f"{folder}/data_{epoch}" for epoch in range(EPOCHS)]
    for fifo in fifos:
        os.mkfifo(fifo)
    subprocess.Popen(["sh", "-c", 'for fifo; do cat "$0" > "$fifo"; done', file, *fifos])
    return Theirs("data", framing, state_dir=f"{folder}/state", pipe_dir=folder, config_dir=folder)


Ours = reader_class([])
Theirs = reader_class([folder for folder in sys.path if folder.endswith("site-packages")])
assert "drop_ins" not in sys.modules[Theirs.__module__].__file__
for channel in json.loads(os.environ["SM_CHANNELS"]):
    framing = channel.partition("-")[0]
    readers = {"AWS": fed_by_cat(DATA / framing / "data", framing), "Trainshed": Ours(channel, framing)}
    if plain := {"TFRecord": tf.data.TFRecordDataset, "TextLine": tf.data.TextLineDataset}.get(framing):
        readers["plain file"] = plain(str(DATA / framing / "data"))
    for _ in range(EPOCHS):
        for name, records in readers.items():
            began = time.perf_counter()
            if (count := sum(batch.shape[0] for batch in records.batch(1024))) != RECORDS:
                raise SystemExit(f"{name} read {count} records of {RECORDS}")
            print(f"RESULT {RECORDS / (time.perf_counter() - began)} {channel}, {name}")
