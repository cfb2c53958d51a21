"""Hiding secrets in what is shown to people: values whose names mark them, and credentials in addresses."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

HIDDEN = "****"

_SHORTEST_SOUGHT = 6  # a shorter secret would be found in any text
# The patterns are compiled at their first use, since every command imports this module.
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SECRET_WORD = (
    r".*(password|passwd|passphrase|secret|credential|apikey|accesskey|secretkey|privatekey)s?"
    r"|authorization|bearer|cookie|creds|jwt|webhook"
)
_SECRET_LAST_WORDS = {"auth", "pass", "pat", "pw", "pwd", "sas", "sig", "signature"}
# Beside these, "token" is a piece of text and "key" the name of a column.
_ABOUT_TEXT = (
    r"bos|eos|pad|unk|cls|sep|mask|start|end|stop|special|max|min|num|per|ids?|type|level|len|length|limit|count"
    r"|size|dim|dropout|pattern|budget"
)
_ABOUT_TABLES = r"sort|label|target|text|input|output|metric|group|partition|primary|join|index|cache"
_USER_IN_ADDRESS = r"(?<=://)[^\s/?#\"]+(?=@)|(?<=://)[^\s/:@\"\[]*:(?![0-9]+/)[^\s@\"]+(?=@)"
_NAME_IN_TEXT = r"(?<![\w.-])([\w.-]++)(?:=|: )"
_VALUE_IN_TEXT = r"""(?:Bearer |Basic )?(?:"[^"]*"|'[^']*'|[^\s&;,"']+)"""
_FLAG = r"--?[A-Za-z][\w.-]*"


def is_secret(name: str) -> bool:
    """Whether a name such as HF_TOKEN, db-password or apiKey marks its value as a secret. `max_tokens` does not."""
    words = [word.lower() for word in re.findall(_WORD, name)]
    if not words or name == "PWD":
        return False
    if words[-1] in _SECRET_LAST_WORDS or any(re.fullmatch(_SECRET_WORD, word) for word in words):
        return True
    if any(word.endswith("token") for word in words):
        return not any(re.fullmatch(_ABOUT_TEXT, word) for word in words)
    if re.search(r"(api|access|private|account|license) keys?\b|connection string", " ".join(words)):
        return True
    return words[-1] == "key" and not (len(words) > 1 and re.fullmatch(_ABOUT_TABLES, words[-2]))


class Redactor:
    """Makes copies of values without their secrets, and remembers those in order to find them in messages."""

    def __init__(self) -> None:
        self._found: set[str] = set()

    def value(self, value: Any) -> Any:
        """A copy of any JSON value without its secrets.

        A list may be a command's arguments, and a text may hold JSON itself.
        """
        if isinstance(value, dict):
            return {name: self._hide(item) if is_secret(name) else self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return self._items(value)
        return self._text(value) if isinstance(value, str) else value

    def message(self, text: str) -> str:
        """Free text, such as a script's error, without credentials in addresses or any secret that `value` met."""
        for secret in sorted(self._found, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return re.sub(_USER_IN_ADDRESS, self._hide_user, text)

    def _hide(self, value: Any) -> Any:
        """What is shown in place of a secret, which is remembered for `message`."""
        if value is None or isinstance(value, bool) or value in ("", "true", "false", "True", "False"):
            return value  # a switch, such as use_auth_token
        self._found.update(text for text in _leaves(value) if len(text) >= _SHORTEST_SOUGHT)
        return HIDDEN

    def _items(self, items: Sequence[Any]) -> list[Any]:
        """A list without its secrets, among them any value that follows a flag such as `--token`."""
        shown = []
        for before, item in zip([None, *items], items, strict=False):
            follows_secret_flag = isinstance(before, str) and re.fullmatch(_FLAG, before) and is_secret(before)
            if follows_secret_flag and not str(item).startswith("--"):
                shown.append(self._hide(item))
            else:
                shown.append(self.value(item))
        return shown

    def _text(self, text: str) -> str:
        """A text without its secrets. It may be `--flag=value`, JSON, an address or a query."""
        name, equals, rest = text.partition("=")
        if equals and re.fullmatch(_FLAG, name) and is_secret(name):
            return f"{name}={self._hide(rest)}"
        if text.startswith(("{", "[", '"')):
            try:
                held = json.loads(text)
                shown = self.value(held)
            except (ValueError, RecursionError):
                pass
            else:
                return text if shown == held else json.dumps(shown, separators=(",", ":"))
        return self._pairs(re.sub(_USER_IN_ADDRESS, self._hide_user, text))

    def _pairs(self, text: str) -> str:
        """Hide the secrets of a query (`?token=...`), a connection string or a header."""
        parts = []
        position = 0
        for name in re.finditer(_NAME_IN_TEXT, text):
            if name.start() < position or not is_secret(name[1]):
                continue
            value = re.compile(_VALUE_IN_TEXT).match(text, name.end())
            if value:
                parts += [text[position : name.end()], self._hide(value[0])]
                position = value.end()
        return "".join(parts) + text[position:]

    def _hide_user(self, found: re.Match[str]) -> str:
        """Hide the credentials of an address. The user's name goes too, since a token often stands in its place."""
        if found[0] == "git":  # as in ssh://git@host
            return found[0]
        self._hide(found[0].rpartition(":")[2])
        return HIDDEN


def _leaves(value: Any) -> Iterable[str]:
    """The texts of all scalars in a JSON value."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [str(value).strip('"')]
