"""What a name in the checkpoint folder tells: which checkpoint it is part of, and what kind of file it is."""

import re
from functools import lru_cache
from typing import NamedTuple

_STEP_WORDS = "checkpoint|ckpt|chkpt|ck|step|epoch|iter|iteration|update|save|snapshot|round|episode"
_MODEL_WORDS = "model|weight|state|param|policy|optim|optimizer"
_RANK_WORDS = "rank|host|algo|node|worker|gpu"
_PART_WORDS = f"{_RANK_WORDS}|shard|part|chunk|layer|data|of"

# Numbers in names. `(?<![a-z])` makes a word begin there, so that "block3" is not read as "ck3".
_STEP = re.compile(rf"(?<![a-z])(?:{_STEP_WORDS})[-_=. ]*(\d+)", re.IGNORECASE)
_MODEL_NUMBER = re.compile(rf"(?<![a-z])(?:{_MODEL_WORDS})s?[-_=. ]+(\d+)", re.IGNORECASE)
_SEPARATE_NUMBER = re.compile(r"(?<![a-z\d])(\d+)", re.IGNORECASE)
_ANY_NUMBER = re.compile(r"(\d+)")
_PART = re.compile(rf"(\d+-of-\d+|(?<![a-z])(?:{_PART_WORDS})[-_=. ]*\d+)", re.IGNORECASE)
_RANK = re.compile(rf"(?<![a-z])(?:{_RANK_WORDS})[-_=. ]*(\d+)", re.IGNORECASE)

# What differs between the names of one file in two saves
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HASH = r"(?<![a-z\d])(?=[a-f]*\d)[0-9a-f]{7,}(?![a-z\d])"
_VARYING = re.compile(rf"{_UUID}|{_HASH}|[0-9a-f]{{16,}}|\d+")

# Kinds of files and folders, by their names
_FOLDER_OF_CHECKPOINTS = re.compile(r"(?<![a-z])(model|checkpoint|ckpt|save|snapshot)s$", re.IGNORECASE)
_TEMPORARY = re.compile(
    r"(?<![a-z])tmp(?![a-z])|(^|[/.])tmp\w{6,}($|[./])|(^|[/._-])temp($|/)|\.tempstate"
    r"|\.(part|partial|incomplete)($|/)",
    re.IGNORECASE,
)
_OCCASIONAL = re.compile(r"(?<![a-z])best|\.(bak|bkp|old|prev)$", re.IGNORECASE)
_LOCK = re.compile(r"(^|[/._-])(lock|pid)$", re.IGNORECASE)
_DESCRIPTIVE = re.compile(
    r"(?<![a-z])(readme|report|notes|summary|vocab|tokenizer|config|args|hparams)(?![a-z])"
    r"|\.(md|html|pdf|png|jpe?g|svg|ya?ml)$",
    re.IGNORECASE,
)
_SAVE_WORD = re.compile(rf"(?<![a-z])({_MODEL_WORDS}|checkpoint|ckpt|last|latest)s?(?![a-z])", re.IGNORECASE)
_LOG_WORD = re.compile(r"(?<![a-z])(logs?|history|metrics|events|stream|records|trace)(?![a-z])", re.IGNORECASE)
_LOG_NAME = re.compile(
    r"tfevents|\.log$|(?<![a-z])(logs?|history|metrics|events|loss|losses|progress)(?![a-z])[^.]*"
    r"(\.(csv|tsv|jsonl|ndjson|txt|out))?$",
    re.IGNORECASE,
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".out")

_CACHED_NAMES = 1 << 17  # every pass asks about every name again


class Checkpoint(NamedTuple):
    """Identifies a group of files that are of use only together.

    The group is a folder, or the files in one folder that have the same number in their names. Other files at the top
    of the checkpoint folder belong to `Checkpoint()`, which has no folder and no number.
    """

    folder: str = ""
    series: str = ""  # common to all checkpoints that differ only in their numbers
    number: tuple[int, ...] = ()
    is_step: bool = False  # the name says that the number counts steps or saves, rather than runs or folds

    @property
    def step(self) -> int | None:
        """The number by which a pointer, such as a link called `latest`, would name this checkpoint."""
        return self.number[-1] if self.number else None


@lru_cache(maxsize=_CACHED_NAMES)
def checkpoint_of(name: str, *, is_folder: bool = False) -> Checkpoint:
    """The checkpoint that a file, or an empty folder, is part of."""
    path = f"{name}/" if is_folder else name
    *folders, file = path.split("/")
    file_number = _numbers(_STEP, file)

    # A folder that names a step, as in checkpoint-5/model.pt
    step_folder = _step_folder(folders)
    if step_folder and (not file_number or _repeats_step(step_folder, file, file_number)):
        return step_folder

    # A numbered file, as in ckpt-5.index or models/net_5.pt
    is_among_many = not folders or _FOLDER_OF_CHECKPOINTS.search(folders[-1])
    if file_number or _numbers(_MODEL_NUMBER, file) or is_among_many:
        numbered = as_numbered_file("/".join([*folders, file]))
        if numbered.number:
            return numbered

    # A folder with some other number, as in fold_2/last.pt
    for depth, folder in enumerate(folders):
        number = _numbers(_ANY_NUMBER, folder)
        if number:
            series = "/".join([*folders[:depth], role_of(folder)])
            return Checkpoint("/".join(folders[: depth + 1]), series, number)

    return Checkpoint(folders[0] if folders else "")


def as_numbered_file(name: str) -> Checkpoint:
    """The checkpoint that a file is part of, if the number in its own name is taken for a step.

    The checkpoint's number is empty if the name has none.
    """
    *folders, file = name.split("/")
    number = _numbers(_STEP, file) or _numbers(_MODEL_NUMBER, file) or _numbers(_SEPARATE_NUMBER, file)[:1]
    return Checkpoint("", "/".join([*folders, "# files"]), number, is_step=True)


def _step_folder(folders: list[str]) -> Checkpoint | None:
    """The checkpoint of the innermost folder whose name gives a new step. Outer ones may give an epoch or a seed."""
    found = None
    series: list[str] = []
    for depth, folder in enumerate(folders):
        is_bare_number = folder.isdecimal() and not found  # inside a checkpoint, it numbers a rank or a layer
        steps = _numbers(_ANY_NUMBER if is_bare_number else _STEP, folder)
        series.append(role_of(folder) if steps else folder)
        if steps and not (found and _repeats_step(found, folder, steps)):
            number = (*found.number, *steps) if found else steps
            found = Checkpoint("/".join(folders[: depth + 1]), "/".join(series), number, is_step=True)
    return found


def _repeats_step(outer: Checkpoint, part: str, steps: tuple[int, ...]) -> bool:
    """Whether a name only repeats its folder's step. checkpoint-5/global_step5 does, and epoch_5/step_5 does not."""
    is_within_an_epoch = "epoch" in outer.folder.rpartition("/")[2].lower() and "epoch" not in part.lower()
    return outer.step == steps[-1] and not is_within_an_epoch


def _numbers(pattern: re.Pattern[str], part: str) -> tuple[int, ...]:
    """The numbers that a pattern finds, without those that count ranks or shards."""
    return tuple(int(digits) for digits in pattern.findall(_PART.sub("#", part)))


@lru_cache(maxsize=_CACHED_NAMES)
def role_of(name: str) -> str:
    """The name without what changes from one save to the next. The numbers of ranks and shards stay."""
    pieces = _PART.split(name)  # those at odd positions name a rank or a shard
    pieces[::2] = [_VARYING.sub("#", piece) for piece in pieces[::2]]
    return "".join(pieces)


def ranks_in(name: str) -> tuple[str, ...]:
    """The numbers of the ranks or hosts that a name says its file belongs to."""
    return tuple(_RANK.findall(name))


def without_rank(name: str) -> str:
    """The name that is common to all ranks' or shards' files of one kind."""
    return _PART.sub("#", name)


def steps_named_in(text: str) -> tuple[int, ...]:
    """The steps that a pointer names, such as a link called `latest` or TensorFlow's `checkpoint` file."""
    with_equals_signs = re.sub(r"""["']?: *["']?(?=\d)""", "=", text)  # "step": 5 becomes step=5
    words = re.findall(r"[\w=.-]{1,255}", with_equals_signs)
    if len(words) == 1:  # it may be a bare number, or a name such as model_5.pt
        return _numbers(_STEP, words[0])[-1:] or _numbers(_ANY_NUMBER, words[0])[:1]
    return tuple(sorted({number for word in words for number in _numbers(_STEP, word)[-1:]}))


def is_temporary(name: str) -> bool:
    """Whether the name is of the kind that a file or folder has until it is renamed into place."""
    return _TEMPORARY.search(name) is not None


def is_occasional(name: str) -> bool:
    """Whether the name is of a file that some saves write and others do not."""
    return _OCCASIONAL.search(name.rpartition("/")[2]) is not None


def is_a_lock(name: str) -> bool:
    """Whether the name is of a file that a script only holds."""
    return _LOCK.search(name) is not None


def is_descriptive(name: str) -> bool:
    """Whether the name is of a file that describes a run, and holds none of its state."""
    return _DESCRIPTIVE.search(name.rpartition("/")[2]) is not None


def is_called_a_save(name: str) -> bool:
    """Whether the file's own name says that it is a checkpoint, or a part of one."""
    file = name.rpartition("/")[2]
    return bool(_SAVE_WORD.search(file) or _STEP.search(file))


def is_called_a_stream(name: str) -> bool:
    """Whether the name says that the file gathers records, whatever their format."""
    return _LOG_WORD.search(name.rpartition("/")[2]) is not None


def is_called_a_log(name: str) -> bool:
    """Whether the name says that the file is a log or a history."""
    return _LOG_NAME.search(name.rpartition("/")[2]) is not None


def is_called_a_table(name: str) -> bool:
    """Whether the name is of a format with one record on a line."""
    return name.lower().endswith(_TABLE_SUFFIXES)
