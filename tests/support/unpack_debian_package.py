"""Unpack a package of Debian or Ubuntu into a folder: `unpack_debian_package.py FOLDER PACKAGE`.

The tests need a registry of images, which conda-forge does not have. This needs no root, and installs nothing.
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def unpack(folder, package):
    """Download the package, with lists of packages that are kept apart from the machine's, and unpack it."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "partial").mkdir()
        apt = ["apt-get", "--quiet=2", "-o", f"Dir::State::Lists={scratch}", "-o", f"Dir::Cache={scratch}"]
        # One broken source among the machine's fails the update, though the package may come from another.
        subprocess.run([*apt, "update"], check=False)
        subprocess.run([*apt, "download", package], cwd=scratch, check=True)
        (archive,) = Path(scratch).glob("*.deb")
        Path(folder).mkdir(parents=True, exist_ok=True)
        subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)


if __name__ == "__main__":
    unpack(*sys.argv[1:])
