"""What a name in the checkpoint folder tells: which checkpoint it is part of, and what kind of file it is."""

import re
from functools import lru_cache
from typing import NamedTuple

_STEP_WORDS = "checkpoint|ckpt|chkpt|ck|step|epoch|iter|iteration|update|save|snapshot|round|episode|batch"
_MODEL_WORDS = "model|weight|state|param|policy"
_PART_WORDS = "rank|host|algo|node|worker|gpu|shard|part|chunk|layer|data|of"

_STEP = re.compile(rf"(?<![a-z])(?:{_STEP_WORDS})s?[-_=. ]*(\d+)", re.IGNORECASE)
_MODEL_NUMBER = re.compile(rf"(?<![a-z])(?:{_MODEL_WORDS})s?[-_=. ]+(\d+)", re.IGNORECASE)
_SEPARATE_NUMBER = re.compile(r"(?<![a-z\d])(\d+)", re.IGNORECASE)
_ANY_NUMBER = re.compile(r"(\d+)")
_PART = re.compile(rf"(\d+-of-\d+|(?<![a-z])(?:{_PART_WORDS})[-_=. ]*\d+)", re.IGNORECASE)
_VARYING = re.compile(r"[0-9a-f]{16,}|\d+")

_TEMPORARY = re.compile(
    r"(?<![a-z])tmp(?![a-z])|(^|/)\.?tmp\w{8}($|[./])|(^|[/._-])temp($|/)|\.tempstate|\.(part|partial|incomplete)($|/)",
    re.IGNORECASE,
)
_OCCASIONAL = re.compile(r"(?<![a-z])best|\.(lock|pid|bak|bkp|old|prev)$", re.IGNORECASE)
_LOG_NAME = re.compile(
    r"tfevents|\.log$|(?<![a-z])(logs?|history|metrics|events|loss|losses|progress)(?![a-z])[^.]*"
    r"(\.(csv|tsv|jsonl|ndjson|txt|out))?$",
    re.IGNORECASE,
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".out")


class Checkpoint(NamedTuple):
    """Files that are of use only together.

    That is a folder, or the files in one folder that bear one number. Loose files at the top have no folder or number.
    """

    folder: str = ""
    series: str = ""  # common to all checkpoints that differ only in their numbers
    number: tuple[int, ...] = ()
    is_step: bool = False  # the name says that the number counts steps or saves, rather than runs or folds


@lru_cache(maxsize=1 << 17)
def checkpoint_of(name: str, *, is_folder: bool = False) -> Checkpoint:
    """The checkpoint that a file, or an empty folder, is part of."""
    parts = name.split("/")
    folders = parts if is_folder else parts[:-1]
    for depth, folder in enumerate(folders):
        if number := _steps(folder):
            return _numbered_folder(folders[: depth + 1], number, is_step=True)
    if not is_folder:
        number = _numbers(_STEP, parts[-1]) or _numbers(_MODEL_NUMBER, parts[-1])
        if not number and not folders:
            number = _numbers(_SEPARATE_NUMBER, parts[-1])[:1]
        if number:
            return Checkpoint("", "/".join([*folders, "#"]) + " files", number, is_step=True)
    for depth, folder in enumerate(folders):
        if number := _numbers(_ANY_NUMBER, folder):
            return _numbered_folder(folders[: depth + 1], number, is_step=False)
    return Checkpoint(folders[0] if folders else "")


def _numbered_folder(folders: list[str], number: tuple[int, ...], *, is_step: bool) -> Checkpoint:
    series = "/".join([*folders[:-1], role_of(folders[-1])])
    return Checkpoint("/".join(folders), series, number, is_step)


def _steps(part: str) -> tuple[int, ...]:
    return _numbers(_ANY_NUMBER if part.isdecimal() else _STEP, part)


def _numbers(pattern: re.Pattern[str], part: str) -> tuple[int, ...]:
    """The numbers that a pattern finds, without those that count ranks or shards."""
    return tuple(int(digits) for digits in pattern.findall(_PART.sub("", part)))


@lru_cache(maxsize=1 << 17)
def role_of(name: str) -> str:
    """The name without what changes from one save to the next. The numbers of ranks and shards stay."""
    pieces = _PART.split(name)
    pieces[::2] = [_VARYING.sub("#", piece) for piece in pieces[::2]]
    return "".join(pieces)


def without_rank(name: str) -> str:
    """The name that is common to all ranks' or shards' files of one kind."""
    return _PART.sub("#", name)


def steps_named_in(text: str) -> tuple[int, ...]:
    """The steps that a pointer names, such as a link called `latest` or TensorFlow's `checkpoint` file."""
    words = re.findall(r"[\w=.-]{1,255}", text)
    if len(words) == 1:  # it may be a bare number, or a name such as model_5.pt
        return (_numbers(_STEP, words[0]) or _numbers(_ANY_NUMBER, words[0]))[:1]
    return tuple(sorted({number for word in words for number in _numbers(_STEP, word)[:1]}))


def is_temporary(name: str) -> bool:
    """Whether the name is of the kind that a file or folder has until it is renamed into place."""
    return _TEMPORARY.search(name) is not None


def is_occasional(name: str) -> bool:
    """Whether the name is of a file that some saves write and others do not."""
    return _OCCASIONAL.search(name.rpartition("/")[2]) is not None


def is_called_a_log(name: str) -> bool:
    """Whether the name says that the file is a log or a history."""
    return _LOG_NAME.search(name.rpartition("/")[2]) is not None


def is_called_a_table(name: str) -> bool:
    """Whether the name is of a format with one record on a line."""
    return name.lower().endswith(_TABLE_SUFFIXES)
