"""Install programs from conda-forge into a folder: `install_programs.py FOLDER PACKAGE...`.

The tests need an S3 server and a browser, which PyPI does not have. This needs no conda or mamba on the machine.
"""

import asyncio
import os
import sys

import rattler


async def install(folder, packages):
    """Install these packages, and what they need, into the folder."""
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads may crash an interpreter that shuts down around them
