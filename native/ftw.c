// ftw and nftw. The C library's own versions do not call the functions that this library replaces.
#include "places.h"

#include <dirent.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>

struct tree_walk {
    __nftw_func_t visit;
    int flags;
    bool is_ftw;     // the older function, which knows no dangling links
    int start;       // the working folder at the beginning
    dev_t device;    // of the first path
    void *visited;   // a tree of the folders' statuses, if links are followed
    char path[PATH_MAX];
};

static int compare_files(const void *one, const void *other) {
    const struct stat *a = one, *b = other;
    if (a->st_dev != b->st_dev)
        return a->st_dev < b->st_dev ? -1 : 1;
    return (a->st_ino > b->st_ino) - (a->st_ino < b->st_ino);
}

// Notes a folder. Returns whether it is new.
static bool is_first_visit(struct tree_walk *walk, const struct stat *status) {
    if (tfind(status, &walk->visited, compare_files))
        return false;
    struct stat *kept = malloc(sizeof *kept);
    if (kept)
        tsearch(memcpy(kept, status, sizeof *kept), &walk->visited, compare_files);
    return true;
}

static int is_child(const struct dirent *entry) {
    return !equals(entry->d_name, ".") && !equals(entry->d_name, "..");
}

// Calls the program's function for the present path, from within its folder if it has asked for that.
static int report(struct tree_walk *walk, const struct stat *status, int type, int level) {
    const char *slash = strrchr(walk->path, '/');
    struct FTW position = {.base = slash ? slash + 1 - walk->path : 0, .level = level};
    if (walk->flags & FTW_CHDIR) {
        char *folder = strndup(walk->path, position.base);
        bool has_moved = folder && fchdir(walk->start) == 0 && (!*folder || chdir(folder) == 0);
        free(folder);
        if (!has_moved)
            return -1;
    }
    return walk->visit(walk->path, status, type, &position);
}

static bool is_action(const struct tree_walk *walk, int result, int action) {
    return (walk->flags & FTW_ACTIONRETVAL) && result == action;
}

static int walk_path(struct tree_walk *walk, int level);

static int walk_folder(struct tree_walk *walk, const struct stat *status, int level) {
    struct dirent **children;
    int count = scandirat(walk->start, walk->path, &children, is_child, NULL);
    if (count < 0)
        return errno == EACCES ? report(walk, status, FTW_DNR, level) : -1;
    int result = walk->flags & FTW_DEPTH ? 0 : report(walk, status, FTW_D, level);
    bool is_entered = result == 0;
    size_t length = strlen(walk->path);
    for (int index = 0; index < count; index++) {
        if (result == 0) {
            if (equals(walk->path, "/"))
                walk->path[0] = '\0';
            result = append_name(walk->path, children[index]->d_name) ? walk_path(walk, level + 1) : -1;
            walk->path[length] = '\0';
        }
        free(children[index]);
    }
    free(children);
    if (is_entered && is_action(walk, result, FTW_SKIP_SIBLINGS))
        result = 0;
    return result == 0 && (walk->flags & FTW_DEPTH) ? report(walk, status, FTW_DP, level) : result;
}

static int walk_unreadable(struct tree_walk *walk, int level) {
    struct stat status = {0};
    if (errno != ENOENT && errno != EACCES)
        return -1;
    if (fstatat(walk->start, walk->path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
        return report(walk, &status, walk->is_ftw ? FTW_NS : FTW_SLN, level);
    return level == 0 ? -1 : report(walk, &status, FTW_NS, level);
}

static int walk_path(struct tree_walk *walk, int level) {
    struct stat status;
    int result = 0;
    if (fstatat(walk->start, walk->path, &status, walk->flags & FTW_PHYS ? AT_SYMLINK_NOFOLLOW : 0) < 0) {
        result = walk_unreadable(walk, level);
    } else if (!S_ISDIR(status.st_mode)) {
        result = report(walk, &status, S_ISLNK(status.st_mode) ? FTW_SL : FTW_F, level);
    } else {
        if (level == 0)
            walk->device = status.st_dev;
        bool is_elsewhere = (walk->flags & FTW_MOUNT) && status.st_dev != walk->device;
        if (!is_elsewhere && ((walk->flags & FTW_PHYS) || is_first_visit(walk, &status)))
            result = walk_folder(walk, &status, level);
    }
    return is_action(walk, result, FTW_SKIP_SUBTREE) ? 0 : result;
}

static int walk_tree(const char *path, struct tree_walk walk) {
    if (!join(walk.path, "", path))
        return -1;
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        walk.path[length - 1] = '\0';
    walk.start = open(".", O_PATH | O_CLOEXEC);
    int result = walk_path(&walk, 0);
    int error = errno;
    if (walk.flags & FTW_CHDIR)
        fchdir(walk.start);
    close(walk.start);
    tdestroy(walk.visited, free);
    errno = error;
    return is_action(&walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

EXPORT int nftw(const char *path, __nftw_func_t visit, int most_descriptors, int flags) {
    return walk_tree(path, (struct tree_walk){.visit = visit, .flags = flags});
}
ALIAS(nftw64, nftw);

EXPORT int ftw(const char *path, __ftw_func_t visit, int most_descriptors) {
    return walk_tree(path, (struct tree_walk){.visit = (void *)visit, .is_ftw = true});  // it ignores the last argument
}
ALIAS(ftw64, ftw);
