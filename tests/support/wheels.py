"""Tiny packages and a package index, so that environments can be tested with no network."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager


def make_wheel(folder, name, version, *, requires=(), module=None, code="", command=False):
    """Write a wheel whose one module knows its `version` and ends with `code`, and return its path.

    With `command`, it also installs a command of its name, which prints the environment that it runs in.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stem = name.replace("-", "_")
    module = module or stem
    info = f"{stem}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {
        f"{module}.py": f"import sys\nversion = {version!r}\ndef main(): print(sys.prefix)\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n" if command else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{stem}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


@contextmanager
def serving(folder, tls=None):
    """Serve a folder on loopback. `server.asked` lists the requests; as a proxy, it refuses them all."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

        def log_message(self, *_):
            server.asked.append(self.path)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.asked = []
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def with_wheels(shed):
    """Give the shed a cache of its own, and a folder of wheels that pip's settings name."""
    shed.cache = shed.root / "cache"
    shed.env |= {"TRAINSHED_CACHE": str(shed.cache), "PIP_FIND_LINKS": str(shed.work / "wheels")}
    make_wheel(shed.work / "wheels", "alpha", "1.0", command=True)
    make_wheel(shed.work / "wheels", "alpha", "2.0", command=True)
    make_wheel(shed.work / "wheels", "beta", "1.0", requires=["alpha"])
    return shed.work / "wheels"


def tree(folder):
    """The content of every file below a folder, but for bytecode."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def users_python(shed, *wheels):
    """A virtual environment of the user's own, with no pip in it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shed.work / "mine"], check=True)
    for wheel in wheels:
        shutil.unpack_archive(wheel, next(shed.work.glob("mine/lib/*/site-packages")), "zip")
    return shed.work / "mine"
