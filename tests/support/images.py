"""Small real images for tests, built from this machine's own programs.

    reference = build_image(folder, {"usr/bin/train": script("echo hello")}, base=shell_layer(), Env=["A=1"])

A layer is given as a dict of paths. A value is a file's content, or one of `file`, `script`, `folder`, `link` and
`hard_link`. `support.registry` has a registry to push images to.
"""

import functools
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import textwrap
from pathlib import Path

import pytest

from trainshed.core.errors import InputError
from trainshed.core.reporter import Reporter
from trainshed.images.cache import get_image
from trainshed.images.manifests import architecture

PATH = "PATH=/usr/local/bin:/usr/bin:/bin"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
TAG_ANNOTATION = "org.opencontainers.image.ref.name"

_PROGRAMS = ("sh", "cat", "cp", "env", "id", "ls", "mkdir", "rm", "sleep", "stat", "touch")
_UNUSED_IN_PYTHON = re.compile(
    r"(site-packages|test|idlelib|tkinter|turtledemo|lib2to3|ensurepip|distutils|pydoc_data|config-.*|__pycache__)$"
    r"|_tkinter|_test|_curses|readline|_dbm|_gdbm|nis\."
)
_MODIFIED_AT = 1_700_000_000


def file(content="", mode=0o644, **header):
    """A regular file. `header` may set any field of a `TarInfo`, such as `uid`."""
    return {"content": content.encode() if isinstance(content, str) else content, "mode": mode, **header}


def script(text, interpreter="/bin/sh", **header):
    """An executable script."""
    return file(f"#!{interpreter}\n{textwrap.dedent(text)}", 0o755, **header)


def python_script(text, **header):
    """An executable script for the Python of `python_layer`."""
    return script(text, "/usr/local/bin/python3", **header)


def folder(mode=0o755, **header):
    return {"type": tarfile.DIRTYPE, "mode": mode, **header}


def link(target, **header):
    return {"type": tarfile.SYMTYPE, "linkname": target, "mode": 0o777, **header}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def tar(entries):
    """A plain tar archive of a dict of paths, or of a list of such pairs."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, value in entries.items() if isinstance(entries, dict) else entries:
            fields = dict(value if isinstance(value, dict) else file(value))
            content = fields.pop("content", b"")
            header = tarfile.TarInfo(path)
            for name, field in {"size": len(content), "mtime": _MODIFIED_AT, **fields}.items():
                setattr(header, name, field)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


@functools.cache
def shell_layer():
    """A layer with /bin/sh, a few programs such as cat and id, and the users root and `worker` (1000)."""
    entries = {
        "bin": link("usr/bin"),
        "tmp": folder(0o1777),
        "root": folder(0o700),
        "home/worker": folder(uid=1000, gid=1000),
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/home/worker:/bin/sh\n",
        "etc/group": "root:x:0:\nworker:x:1000:\n",
        "etc/nsswitch.conf": "hosts: files dns\n",
    }
    programs = {f"usr/bin/{name}": shutil.which(name, path=os.defpath) for name in _PROGRAMS}
    entries |= {path: _copy_of(program) for path, program in programs.items()}
    return tar(entries | _libraries_of(programs.values()))


@functools.cache
def python_layer():
    """A layer with all of `shell_layer`, and this Python with its standard library as `python` and `python3`."""
    library = Path(sysconfig.get_path("stdlib"))
    program = f"usr/local/bin/python{sysconfig.get_python_version()}"
    interpreter = os.path.realpath(sys.executable)
    entries = {
        program: _copy_of(interpreter),
        "usr/local/bin/python3": link(f"/{program}"),
        "usr/local/bin/python": link("python3"),
    }
    binaries = [interpreter]
    for parent, folders, files in os.walk(library):
        folders[:] = sorted(name for name in folders if not _UNUSED_IN_PYTHON.match(name))
        for path in sorted(Path(parent, name) for name in files if not _UNUSED_IN_PYTHON.match(name)):
            entries[f"usr/local/lib/{library.name}/{path.relative_to(library)}"] = _copy_of(path)
            if path.suffix == ".so":
                binaries.append(path)
    with tarfile.open(fileobj=io.BytesIO(shell_layer())) as shell:
        shell.getmembers()
        without_its_end = shell_layer()[: shell.offset]
    return without_its_end + tar(entries | _libraries_of(binaries))


def _copy_of(path):
    return file(Path(path).read_bytes(), 0o755)


def _libraries_of(binaries):
    """The loader of these programs at its own path, and their libraries in /usr/lib, where it looks by itself."""
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    entries = {f"usr/lib/{name}": path for name, path in re.findall(r"^\t([^/\s]+) => (/\S+)", listing, re.MULTILINE)}
    entries |= {path.lstrip("/"): path for path in re.findall(r"^\t(/\S+)", listing, re.MULTILINE)}
    return {name: _copy_of(path) for name, path in sorted(entries.items())}


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def add_blob(layout, content, media_type):
    """Store bytes or a JSON document in an OCI folder, and return their descriptor."""
    if not isinstance(content, bytes):
        content = json.dumps(content).encode()
    digest = digest_of(content)
    blob_path(layout, digest).parent.mkdir(parents=True, exist_ok=True)
    blob_path(layout, digest).write_bytes(content)
    return {"mediaType": media_type, "digest": digest, "size": len(content)}


def blob_path(layout, digest):
    return Path(layout, "blobs", *digest.split(":"))


def config_of(archives, platform=None, **settings):
    """The configuration of an image with these plain layers."""
    return {
        "os": "linux",
        "architecture": platform or architecture(),
        "config": {**settings, "Env": [PATH, *settings.get("Env", [])]},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(archive) for archive in archives]},
    }


def add_image(layout, *layers, base=None, compress=None, platform=None, **settings):
    """Store an image in an OCI folder without listing it, and return its manifest's descriptor."""
    archives = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
    stored = [add_blob(layout, (compress or _gzipped)(archive), f"{LAYER_TYPE}+gzip") for archive in archives]
    if base:  # it is large, and compressing it would take a second
        archives.insert(0, base)
        stored.insert(0, add_blob(layout, base, LAYER_TYPE))
    config = add_blob(layout, config_of(archives, platform, **settings), CONFIG_TYPE)
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": stored}
    return add_blob(layout, manifest, MANIFEST_TYPE)


def write_index(layout, tagged):
    """List these descriptors in an OCI folder, by their tags."""
    manifests = [descriptor | {"annotations": {TAG_ANNOTATION: tag}} for tag, descriptor in tagged.items()]
    Path(layout, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    Path(layout, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))


def build_image(layout, *layers, **options):
    """Make `layout` an OCI folder with one image, and return its reference.

    `base` is a first layer, such as `shell_layer()`. Capitalised options are the image's settings: `Entrypoint`,
    `Cmd`, `Env`, `WorkingDir` and `User`.
    """
    write_index(layout, {"latest": add_image(layout, *layers, **options)})
    return f"oci:{layout}"


def _gzipped(archive):
    return gzip.compress(archive, compresslevel=1, mtime=0)


class Puller:
    """Gets images in this process, and keeps what is reported."""

    def __init__(self):
        self.notices = []

    def get(self, reference, digest=None):
        self.notices.clear()
        return get_image(reference, Reporter(self.notices.append), digest)

    def refusal(self, reference):
        """The message with which an image is refused."""
        with pytest.raises(InputError) as caught:
            self.get(reference)
        return str(caught.value)

    @property
    def said(self):
        """The texts that the last `get` has reported, without its progress."""
        return "\n".join(notice.text for notice in self.notices if notice.progress is None)


def contents(image):
    """The text of each file in an image, by its path."""
    root = Path(image.root)
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    return {str(path.relative_to(root)): path.read_text() for path in files}
