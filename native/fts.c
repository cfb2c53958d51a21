// The fts functions. The C library's own versions do not call the functions that this library replaces.
//
// These never change the working folder, which a caller may not count on anyway. fts_set needs no replacement.
#include "places.h"

#include <dirent.h>
#include <fts.h>
#include <stdlib.h>

typedef int (*entry_order)(const FTSENT **, const FTSENT **);

// Makes an entry, with its status and its path in the same block of memory.
static FTSENT *new_entry(FTSENT *parent, const char *name) {
    bool is_root = !parent || parent->fts_level == FTS_ROOTPARENTLEVEL;
    const char *folder = is_root ? "" : parent->fts_path;
    size_t name_length = strlen(name);
    size_t status_offset = (sizeof(FTSENT) + name_length + sizeof(long)) / sizeof(long) * sizeof(long);
    FTSENT *entry = calloc(1, status_offset + sizeof(struct stat) + strlen(folder) + name_length + sizeof "/");
    if (!entry)
        return NULL;
    entry->fts_statp = (struct stat *)((char *)entry + status_offset);
    entry->fts_accpath = entry->fts_path = (char *)(entry->fts_statp + 1);
    char *end = stpcpy(entry->fts_path, folder);
    if (!is_root && end[-1] != '/')
        *end++ = '/';
    entry->fts_pathlen = stpcpy(end, name) - entry->fts_path;
    const char *slash = strrchr(name, '/');
    const char *last_name = slash && !equals(name, "/") ? slash + 1 : name;
    entry->fts_namelen = strlen(last_name);
    memcpy((char *)entry + offsetof(FTSENT, fts_name), last_name, entry->fts_namelen + 1);
    entry->fts_parent = parent;
    entry->fts_level = parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL;
    entry->fts_instr = FTS_NOINSTR;
    return entry;
}

static void free_list(FTSENT *entry) {
    while (entry) {
        FTSENT *next = entry->fts_link;
        free(entry);
        entry = next;
    }
}

static bool is_dots(const char *name) {
    return equals(name, ".") || equals(name, "..");
}

// Reads an entry's status, and returns its fts_info.
static int examine(const FTS *walk, FTSENT *entry, bool follows) {
    struct stat *status = entry->fts_statp;
    follows |= (walk->fts_options & FTS_LOGICAL) != 0;
    if (fstatat(AT_FDCWD, entry->fts_path, status, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0) {
        int error = errno;
        if (follows && lstat(entry->fts_path, status) == 0)
            return FTS_SLNONE;
        entry->fts_errno = error;
        return FTS_NS;
    }
    if (S_ISLNK(status->st_mode))
        return FTS_SL;
    if (!S_ISDIR(status->st_mode))
        return S_ISREG(status->st_mode) ? FTS_F : FTS_DEFAULT;
    entry->fts_dev = status->st_dev;
    entry->fts_ino = status->st_ino;
    entry->fts_nlink = status->st_nlink;
    if (entry->fts_level > FTS_ROOTLEVEL && is_dots(entry->fts_name))
        return FTS_DOT;
    for (FTSENT *above = entry->fts_parent; above->fts_level >= FTS_ROOTLEVEL; above = above->fts_parent) {
        if (is_same_file(status, above->fts_statp)) {
            entry->fts_cycle = above;
            return FTS_DC;
        }
    }
    return FTS_D;
}

// Makes the list of a folder's entries, or of the roots, in the caller's order. Sets errno to 0 unless it fails.
static FTSENT *new_list(const FTS *walk, FTSENT *parent, char *const *names, size_t count) {
    FTSENT **entries = calloc(count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    bool follows = parent->fts_level == FTS_ROOTPARENTLEVEL && (walk->fts_options & FTS_COMFOLLOW);
    size_t made = 0;
    for (; made < count; made++) {
        entries[made] = new_entry(parent, names[made]);
        if (!entries[made])
            break;
        entries[made]->fts_info = examine(walk, entries[made], follows);
    }
    if (walk->fts_compar)
        qsort(entries, made, sizeof *entries, walk->fts_compar);
    for (size_t index = 0; index < made; index++)
        entries[index]->fts_link = entries[index + 1];
    FTSENT *first = entries[0];
    free(entries);
    if (made < count)
        free_list(first);
    errno = made < count ? ENOMEM : 0;
    return errno ? NULL : first;
}

static int is_child(const struct dirent *entry) {
    return !is_dots(entry->d_name);
}

static FTSENT *list_children(const FTS *walk, FTSENT *folder) {
    struct dirent **found;
    int count = scandir(folder->fts_path, &found, walk->fts_options & FTS_SEEDOT ? NULL : is_child, NULL);
    if (count < 0)
        return NULL;
    char **names = calloc(count + 1, sizeof *names);
    for (int index = 0; names && index < count; index++)
        names[index] = found[index]->d_name;
    FTSENT *children = names ? new_list(walk, folder, names, count) : NULL;
    int error = errno;
    for (int index = 0; index < count; index++)
        free(found[index]);
    free(found);
    free(names);
    errno = error;
    return children;
}

EXPORT int fts_close(FTS *walk) {
    free_list(walk->fts_child);
    for (FTSENT *entry = walk->fts_cur; entry;) {
        FTSENT *parent = entry->fts_parent;
        free_list(entry);
        entry = parent;
    }
    free(walk);
    return 0;
}
ALIAS(fts64_close, fts_close);

// The walk starts at the roots' parent, whose children they are, and ends there.
EXPORT FTS *fts_open(char *const *paths, int options, entry_order order) {
    FTS *walk = calloc(1, sizeof *walk);
    if (!walk)
        return NULL;
    walk->fts_options = options | FTS_NOCHDIR;
    walk->fts_compar = (__compar_fn_t)order;
    walk->fts_cur = new_entry(NULL, "");
    size_t count = 0;
    while (paths[count])
        count++;
    if (walk->fts_cur) {
        walk->fts_cur->fts_info = FTS_INIT;
        walk->fts_child = new_list(walk, walk->fts_cur, paths, count);
    }
    if (errno == 0 && walk->fts_cur)
        return walk;
    fts_close(walk);
    errno = ENOMEM;
    return NULL;
}
ALIAS(fts64_open, fts_open);

EXPORT FTSENT *fts_children(FTS *walk, int options) {
    errno = 0;
    if (walk->fts_cur->fts_info == FTS_D && !walk->fts_child)
        walk->fts_child = list_children(walk, walk->fts_cur);
    return walk->fts_child;
}
ALIAS(fts64_children, fts_children);

// Moves to an entry, or to the first of its later siblings that is not skipped, or else back to their parent.
static FTSENT *move_to(FTS *walk, FTSENT *entry, FTSENT *parent) {
    while (entry && entry->fts_instr == FTS_SKIP) {
        FTSENT *skipped = entry;
        entry = entry->fts_link;
        free(skipped);
    }
    walk->fts_cur = entry ? entry : parent;
    if (!entry) {
        parent->fts_info = FTS_DP;
        errno = 0;
        return parent->fts_level == FTS_ROOTPARENTLEVEL ? NULL : parent;
    }
    if (entry->fts_instr == FTS_FOLLOW)
        entry->fts_info = examine(walk, entry, true);
    entry->fts_instr = FTS_NOINSTR;
    if (entry->fts_level == FTS_ROOTLEVEL)
        walk->fts_dev = entry->fts_dev;
    return entry;
}

static FTSENT *enter_folder(FTS *walk, FTSENT *folder, bool is_skipped) {
    FTSENT *children = is_skipped ? walk->fts_child : fts_children(walk, 0);
    walk->fts_child = NULL;
    if (is_skipped) {
        free_list(children);
        return move_to(walk, NULL, folder);
    }
    if (!children && errno) {
        folder->fts_errno = errno;
        folder->fts_info = FTS_DNR;
        return folder;
    }
    return move_to(walk, children, folder);
}

EXPORT FTSENT *fts_read(FTS *walk) {
    FTSENT *entry = walk->fts_cur;
    if (entry->fts_level == FTS_ROOTPARENTLEVEL)
        return enter_folder(walk, entry, false);
    int instruction = entry->fts_instr;
    entry->fts_instr = FTS_NOINSTR;
    bool follows = instruction == FTS_FOLLOW && (entry->fts_info == FTS_SL || entry->fts_info == FTS_SLNONE);
    if (follows || instruction == FTS_AGAIN) {
        entry->fts_info = examine(walk, entry, follows);
        return entry;
    }
    if (entry->fts_info == FTS_D) {
        bool is_elsewhere = (walk->fts_options & FTS_XDEV) && entry->fts_dev != walk->fts_dev;
        return enter_folder(walk, entry, instruction == FTS_SKIP || is_elsewhere);
    }
    FTSENT *next = entry->fts_link;
    FTSENT *parent = entry->fts_parent;
    free(entry);
    return move_to(walk, next, parent);
}
ALIAS(fts64_read, fts_read);
