"""Time raw epochs of the Pipe channel `train`, taking turns with `cat` of the same file into a FIFO."""

import fcntl
import os
import subprocess
import sys
import time

FILE, EPOCHS = sys.argv[1], 7
F_SETPIPE_SZ = 1031
BUFFER = bytearray(1 << 20)


def read(name: str, path: str, pipe_bytes: int = 0) -> None:
    began, size = time.perf_counter(), 0
    with open(path, "rb", buffering=0) as fifo:
        if pipe_bytes:
            fcntl.fcntl(fifo, F_SETPIPE_SZ, pipe_bytes)
        while count := fifo.readinto(BUFFER):
            size += count
    if size != os.path.getsize(FILE):
        raise SystemExit(f"{name} gave {size} bytes")
    print(f"RESULT {size / (time.perf_counter() - began) / 1e9} {name}")


os.mkfifo("/opt/ml/fifo")
for epoch in range(EPOCHS):
    read("Pipe channel", f"/opt/ml/input/data/train_{epoch}")
    for name, pipe_bytes in (("cat", 0), ("cat, into a FIFO as large as ours", len(BUFFER))):
        with subprocess.Popen(["sh", "-c", 'exec cat "$0" > /opt/ml/fifo', FILE]):
            read(name, "/opt/ml/fifo", pipe_bytes)
