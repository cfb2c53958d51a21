"""A job's script that compares the library's glob, scandir, nftw and fts with the C library's own.

The first ones walk the channel `train`. The others walk the machine's folder that it shows, which is the argument.
"""

import ctypes
import os
import sys
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int, c_long, c_size_t, c_ushort, c_void_p

FTW_PHYS, FTW_DEPTH = 1, 8
FTS_LOGICAL, FTS_PHYSICAL = 0x2, 0x10
FTS_SKIP = 4
FTS_D = 1
GLOB_MARK = 2


class Glob(Structure):
    _fields_ = (("count", c_size_t), ("paths", POINTER(c_char_p)), ("rest", c_long * 8))


class FolderEntry(Structure):
    _fields_ = (("head", c_char * 18), ("type", ctypes.c_ubyte), ("name", c_char * 256))


class FtsEntry(Structure):
    _fields_ = (
        *((name, c_long) for name in ("cycle", "parent", "link", "number", "pointer", "access_path")),
        ("path", c_char_p),
        ("errno", c_int),
        ("descriptor", c_int),
        ("lengths", c_ushort * 2),
        ("inode", c_long),
        ("device", c_long),
        ("links", c_long if os.uname().machine == "x86_64" else c_int),
        ("level", ctypes.c_short),
        ("info", c_ushort),
    )


def glob(library, root):
    found = Glob()
    assert library.glob(root + b"/*/*", GLOB_MARK, None, byref(found)) == 0
    return [path[len(root) :] for path in found.paths[: found.count]]


def scandir(library, root):
    entries = POINTER(POINTER(FolderEntry))()
    count = library.scandir(root, byref(entries), None, library.alphasort)
    return [(entry[0].name, entry[0].type) for entry in entries[:count]]


def nftw(library, root, flags):
    visits = []

    @ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_int, POINTER(c_int))
    def visit(path, status, kind, position):
        base, level = position[:2]
        visits.append((path[len(root) :], kind, len(path) - base if level else 0, level))
        return 0

    assert library.nftw(root, visit, 10, flags) == 0
    return visits


def fts(library, root, options):
    library.fts_open.restype = c_void_p
    library.fts_read.restype = POINTER(FtsEntry)
    walk = c_void_p(library.fts_open((c_char_p * 3)(root, root + b"/absent", None), options, None))
    visits = []
    entry = library.fts_read(walk)
    while entry:
        visits.append((entry[0].path[len(root) :], entry[0].info, entry[0].level))
        if entry[0].path.endswith(b"/skipped") and entry[0].info == FTS_D:
            library.fts_set(walk, entry, FTS_SKIP)
        entry = library.fts_read(walk)
    assert library.fts_close(walk) == 0
    return visits


WALKS = [(glob,), (scandir,), (nftw, 0), (nftw, FTW_PHYS | FTW_DEPTH), (fts, FTS_PHYSICAL), (fts, FTS_LOGICAL)]
for function, *arguments in WALKS:
    ours = function(ctypes.CDLL(None), b"/opt/ml/input/data/train", *arguments)
    theirs = function(ctypes.CDLL("libc.so.6"), os.fsencode(sys.argv[1]), *arguments)
    assert ours == theirs != [], (function, ours, theirs)
print("all is as expected")
