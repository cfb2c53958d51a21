"""A Hugging Face Hub on loopback, with the calls that downloads make. It needs only the standard library."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_API = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)(?:/(?P<call>revision|tree)/(?P<revision>[^/]+)(?P<below>/.+)?)?")


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    """Serves `folders`, which has a folder for each (name, revision), to clients that send `token` if that is set.

    `downloads` lists the names of the files that were sent.
    """

    def __init__(self, folders, token=None):
        super().__init__(("127.0.0.1", 0), _Calls)
        self.folders = folders
        self.token = token
        self.downloads = []
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def find(self, name, revision):
        """The commit and the folder of a model's revision, which may be given as that commit."""
        for (known, branch), folder in self.folders.items():
            commit = _digest(f"{known}@{branch}".encode())
            if known == name and revision in (branch, commit):
                return commit, folder
        return None, None


class _Calls(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        asked = _API.fullmatch(path) or _FILE.fullmatch(path)
        commit, folder = self.server.find(asked["name"], asked["revision"] or "main") if asked else (None, None)
        is_allowed = not self.server.token or self.headers["Authorization"] == f"Bearer {self.server.token}"
        if not (folder and is_allowed):
            self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif asked.re is _FILE:
            self._send_file(folder / asked["file"], commit)
        elif asked["below"]:
            self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif asked["call"] == "tree":
            entries = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": _digest(file.read_bytes())}
                for file in folder.iterdir()
            ]
            self._send(200, json.dumps(entries).encode(), {})
        else:
            siblings = [{"rfilename": file.name} for file in folder.iterdir()]
            self._send(200, json.dumps({"id": asked["name"], "sha": commit, "siblings": siblings}).encode(), {})

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _send_file(self, file, commit):
        if not file.is_file():
            self._send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            return
        if self.command == "GET":
            self.server.downloads.append(file.name)
        content = file.read_bytes()
        self._send(200, content, {"ETag": f'"{_digest(content)}"', "X-Repo-Commit": commit})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
