"""Folders that ordinary calls cannot make."""

import os


def make_deep(root, depth):
    """Nest `depth` folders, with 8 KiB in the last."""
    root.mkdir(parents=True, exist_ok=True)
    folder = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("deep", dir_fd=folder)
        inner = os.open("deep", os.O_RDONLY, dir_fd=folder)
        os.close(folder)
        folder = inner
    with open(os.open(b"last-\xff", os.O_WRONLY | os.O_CREAT, dir_fd=folder), "wb") as file:
        file.write(b"x" * 8192)
    os.close(folder)
