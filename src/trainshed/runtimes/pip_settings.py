"""The user's pip settings, which uv does not read, in uv's terms."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainshed.core.errors import InputError, explain
from trainshed.system.files import read_text

_SYNONYMS = {"default-timeout": "timeout", "pypi-url": "index-url"}


class PipSettings:
    """pip's settings, by the names that they have in its files."""

    def __init__(self, values: dict[str, str]) -> None:
        self._values = values

    def updated(self, settings: Iterable[tuple[str, str]]) -> "PipSettings":
        """These settings with those of a requirements file, which replace a single value and add to a list."""
        values = dict(self._values)
        for key, value in settings:
            values[key] = value if key in ("index-url", "pre") else f"{values.get(key, '')} {value}"
        return PipSettings(values)

    @property
    def no_index(self) -> bool:
        return self._is_on("no-index")

    @property
    def find_links(self) -> list[str]:
        """The find-links, as URLs and absolute paths. pip passes over a folder that is missing, where uv would stop."""
        return [place for place in self._places("find-links") if "://" in place or os.path.exists(place)]

    @property
    def constraints(self) -> list[str]:
        return self._places("constraint")

    def uv_defaults(self) -> dict[str, str]:
        """The settings as uv's variables: an index's URL may hold a password, and anyone can read a command line."""
        values = {
            "UV_INDEX_URL": " ".join(self._places("index-url")),
            "UV_EXTRA_INDEX_URL": " ".join(map(_as_url, self._places("extra-index-url"))),
            "UV_FIND_LINKS": ",".join(map(_as_url, self.find_links)),
            "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's way: the best version of all the indexes
            "UV_INSECURE_HOST": " ".join(self._values.get("trusted-host", "").split()),
            "UV_CONSTRAINT": " ".join(self.constraints),
            "UV_HTTP_TIMEOUT": self._values.get("timeout", "").partition(".")[0],
            "UV_HTTP_RETRIES": self._values.get("retries"),
            "UV_PRERELEASE": "allow" if self._is_on("pre") else None,
            "UV_KEYRING_PROVIDER": "subprocess" if self._values.get("keyring-provider") == "subprocess" else None,
            "UV_SYSTEM_CERTS": "1",  # as pip does since 24.2
            "HTTP_PROXY": self._values.get("proxy"),
            "HTTPS_PROXY": self._values.get("proxy"),
        }
        return {name: value for name, value in values.items() if value}

    def certificates(self) -> dict[str, str]:
        """The variables that name certificates. pip's own settings win over the general ones, as they do in pip."""
        bundle = self._values.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        kind = "SSL_CERT_DIR" if bundle and os.path.isdir(bundle) else "SSL_CERT_FILE"
        values = {kind: bundle, "SSL_CLIENT_CERT": self._values.get("client-cert")}
        return {name: os.path.abspath(os.path.expanduser(value)) for name, value in values.items() if value}

    def uv_install_args(self) -> list[str]:
        """The settings for which uv has no variable."""
        args = ["--no-index"] if self.no_index else []
        for key in ("only-binary", "no-binary"):
            args += [f"--{key}={name}" for name in self._values.get(key, "").replace(",", " ").split()]
        return args

    def _is_on(self, key: str) -> bool:
        return self._values.get(key, "").lower() in ("1", "true", "yes", "on", "y", "t")

    def _places(self, key: str) -> list[str]:
        """A setting's list of URLs and paths."""
        return [_place(word) for word in self._values.get(key, "").split()]


def read() -> PipSettings:
    """Read the machine's files, the user's, the environment's and the PIP_* variables. The later win, as in pip."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files():
        if os.path.isfile(path):
            _read_file(path, sections)
    variables = {}
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            variables[_key(name.removeprefix("PIP_"))] = value
    return PipSettings(sections["global"] | sections["install"] | variables)


def mentioned_paths() -> Iterator[str]:
    """Texts with every path that the settings name. Every job asks, so the files are not parsed, which is slow."""
    texts = [value for name, value in os.environ.items() if name.startswith("PIP_")]
    for path in filter(os.path.isfile, _config_files()):
        with suppress(OSError):  # pip will say what is wrong, if the job runs it
            texts.append(read_text(Path(path)))
    for text in texts:
        yield text
        words = text.replace("=", " ").split()
        yield from (_place(word) for word in words if word.startswith(("/", "~", "file:")))


def _read_file(path: str, sections: dict[str, dict[str, str]]) -> None:
    """Add one file's settings to those of these sections."""
    import configparser  # many machines have no such file

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(Path(path)), path)
    except (OSError, configparser.Error) as error:
        raise InputError(f"Cannot read pip's settings in {path}: {explain(error)}") from None
    for name in sections.keys() & parser.sections():
        sections[name] |= {_key(key): value for key, value in parser.items(name)}


def _key(name: str) -> str:
    """A setting's name in its usual spelling."""
    key = name.lower().replace("_", "-").removeprefix("--")
    return _SYNONYMS.get(key, key)


def _place(word: str) -> str:
    """A URL as it is, and anything on this machine as an absolute path."""
    if word.startswith("file:"):
        return unquote(urlsplit(word).path)
    return word if "://" in word else os.path.abspath(os.path.expanduser(word))


def _as_url(place: str) -> str:
    return place if "://" in place else Path(place).as_uri()


def _config_files() -> list[str]:
    """The files that pip would read, in its order. They need not exist."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    machine = [f"{folder}/pip/pip.conf" for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    machine += ["/etc/pip.conf", "/Library/Application Support/pip/pip.conf"]
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    user = ["~/.pip/pip.conf", f"{config_home}/pip/pip.conf", "~/Library/Application Support/pip/pip.conf"]
    if os.path.isfile(named):
        user = []
    site = f"{os.environ.get('VIRTUAL_ENV') or sys.prefix}/pip.conf"
    return [*machine, *map(os.path.expanduser, user), site, named]
