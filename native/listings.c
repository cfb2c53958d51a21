// The functions that list a folder.
#include "places.h"

#include <dirent.h>
#include <glob.h>
#include <stdlib.h>

#define MOST_DESCRIPTORS (1 << 20)  // Linux's usual ceiling. Only the pages that are used take memory

// An unfilled folder is listed from the user's, whose descriptor must not get out. For each such descriptor,
// this holds that of the host's own folder, plus one.
static int own_folders[MOST_DESCRIPTORS];

static int *own_folder_of(DIR *listing) {
    static int none;
    int descriptor = listing ? NEXT(dirfd)(listing) : -1;
    return descriptor >= 0 && descriptor < MOST_DESCRIPTORS ? &own_folders[descriptor] : &none;
}

EXPORT DIR *fdopendir(int folder) {
    char source[PATH_MAX];
    int error = errno;
    if (!is_active() || !source_of(folder, source)) {
        errno = error;
        return NEXT(fdopendir)(folder);
    }
    DIR *listing = NEXT(opendir)(source);
    if (listing && NEXT(dirfd)(listing) >= MOST_DESCRIPTORS) {
        NEXT(closedir)(listing);
        errno = EMFILE;
        return NULL;
    }
    if (listing)
        *own_folder_of(listing) = folder + 1;
    return listing;
}

static DIR *open_listing(int start, const char *path) {
    int folder = openat(start, path, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return NULL;
    DIR *listing = fdopendir(folder);
    if (!listing)
        close_quietly(folder);
    return listing;
}

EXPORT DIR *opendir(const char *path) {
    return open_listing(AT_FDCWD, path);
}

EXPORT int dirfd(DIR *listing) {
    int own = *own_folder_of(listing);
    return own ? own - 1 : NEXT(dirfd)(listing);
}

EXPORT int closedir(DIR *listing) {
    int *own = own_folder_of(listing);
    if (*own) {
        close_quietly(*own - 1);
        *own = 0;
    }
    return NEXT(closedir)(listing);
}

// Gives a link the type of what the host sees in its place: it may be a stand-in, or hold the place of a mount.
static void correct_type(DIR *listing, struct dirent *entry) {
    if (!entry || entry->d_type != DT_LNK || !is_active())
        return;
    int error = errno;
    struct stat status;
    if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        entry->d_type = IFTODT(status.st_mode);
    errno = error;
}

EXPORT struct dirent *readdir(DIR *listing) {
    struct dirent *entry = NEXT(readdir)(listing);
    correct_type(listing, entry);
    return entry;
}
ALIAS(readdir64, readdir);

EXPORT int readdir_r(DIR *listing, struct dirent *entry, struct dirent **found) {
    int error = NEXT(readdir_r)(listing, entry, found);
    if (!error)
        correct_type(listing, *found);
    return error;
}
ALIAS(readdir64_r, readdir_r);

typedef int (*entry_filter)(const struct dirent *);
typedef int (*entry_order)(const struct dirent **, const struct dirent **);

// Adds a copy of an entry to a list of `count`. Returns whether there was memory for it.
static bool add_copy(struct dirent ***list, int count, const struct dirent *entry) {
    struct dirent **longer = realloc(*list, (count + 1) * sizeof *longer);
    if (!longer)
        return false;
    *list = longer;
    longer[count] = malloc(entry->d_reclen);
    return longer[count] && memcpy(longer[count], entry, entry->d_reclen);
}

EXPORT int scandirat(int folder, const char *path, struct dirent ***found, entry_filter filter, entry_order order) {
    DIR *listing = open_listing(folder, path);
    if (!listing)
        return -1;
    struct dirent **list = NULL;
    int count = 0;
    int error = 0;
    while (!error) {
        errno = 0;
        struct dirent *entry = readdir(listing);
        if (!entry) {
            error = errno;
            break;
        }
        if (filter && !filter(entry))
            continue;
        if (add_copy(&list, count, entry))
            count++;
        else
            error = ENOMEM;
    }
    closedir(listing);
    if (error) {
        while (count)
            free(list[--count]);
        free(list);
        return fail(error);
    }
    if (order && count)
        qsort(list, count, sizeof *list, (__compar_fn_t)order);
    *found = list;
    return count;
}
ALIAS(scandirat64, scandirat);

EXPORT int scandir(const char *path, struct dirent ***found, entry_filter filter, entry_order order) {
    return scandirat(AT_FDCWD, path, found, filter, order);
}
ALIAS(scandir64, scandir);

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    if (!found || (flags & GLOB_ALTDIRFUNC))
        return NEXT(glob)(pattern, flags, on_error, found);
    found->gl_opendir = (void *)opendir;
    found->gl_readdir = (void *)readdir;
    found->gl_closedir = (void *)closedir;
    found->gl_stat = stat;
    found->gl_lstat = lstat;
    int result = NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}
ALIAS(glob64, glob);
