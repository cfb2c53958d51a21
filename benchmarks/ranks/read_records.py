"""Time epochs of the channels `TFRecord`, `RecordIO` and `TextLine` into `.batch(1024)`, by the reader named."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from sagemaker_tensorflow import PipeModeDataset

from timing import measure

READER, RECORDS = sys.argv[1], int(sys.argv[2])


def data_file(name: str) -> str:
    return f"/opt/ml/input/data/{name}/data"


def fed_by_cat(name: str) -> tf.data.Dataset:
    folder = tempfile.mkdtemp(dir="/opt/ml")
    Path(folder, "inputdataconfig.json").write_text(json.dumps({name: {"TrainingInputMode": "Pipe"}}))
    for epoch in range(20):
        os.mkfifo(f"{folder}/{name}_{epoch}")
    subprocess.Popen(
        ["sh", "-c", 'for n in $(seq 0 19); do cat "$0" > "$1$n"; done', data_file(name), f"{folder}/{name}_"]
    )
    return PipeModeDataset(name, name, state_dir=f"{folder}/state", pipe_dir=folder, config_dir=folder)


def from_the_file(name: str) -> "tf.data.Dataset | None":
    reader = {"TFRecord": tf.data.TFRecordDataset, "TextLine": tf.data.TextLineDataset}.get(name)
    return reader and reader(data_file(name))


def read_epoch(batches: tf.data.Dataset) -> None:
    if (count := sum(batch.shape[0] for batch in batches)) != RECORDS:
        raise SystemExit(f"{READER} read {count} records of {RECORDS}")


for name in ("TFRecord", "RecordIO", "TextLine"):
    records = {"pipe": lambda name: PipeModeDataset(name, name), "cat": fed_by_cat, "file": from_the_file}[READER](name)
    if records is not None:
        batches = records.batch(1024)
        measure(name, lambda batches=batches: read_epoch(batches), 5, reports=True)
