// What the agent calls, when it carries out a system call that has bypassed this library. See sandbox/direct_calls.py.
//
// Each function returns 0, an errno, or LEFT_TO_THE_KERNEL.
#include "places.h"

#include <stdio.h>

#define LEFT_TO_THE_KERNEL (-1)

static int outcome(int result) {
    return result < 0 ? errno : 0;
}

// Whether the kernel alone could mistake a path.
static bool is_in_a_mount(int folder, const char *path) {
    struct place place;
    return locate(&place, folder, path, RESOLVE) && is_moved(mount_of(place.seen));
}

// A file that the host lacks was made without the library too, as a static program makes its own in the machine's /tmp.
static bool concerns_the_host(int old_folder, const char *old_path, int new_folder, const char *new_path) {
    struct stat status;
    if (!is_in_a_mount(old_folder, old_path) && !is_in_a_mount(new_folder, new_path))
        return false;
    return fstatat(old_folder, old_path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

EXPORT void trainshed_load_table(const char *path) {
    load_table(path);
}

EXPORT int trainshed_rename(int old_folder, const char *old_path, int new_folder, const char *new_path, int flags) {
    if (!concerns_the_host(old_folder, old_path, new_folder, new_path))
        return LEFT_TO_THE_KERNEL;
    return outcome(renameat2(old_folder, old_path, new_folder, new_path, flags));
}

EXPORT int trainshed_link(int old_folder, const char *old_path, int new_folder, const char *new_path, int flags) {
    if (!*old_path || !concerns_the_host(old_folder, old_path, new_folder, new_path))
        return LEFT_TO_THE_KERNEL;
    return outcome(linkat(old_folder, old_path, new_folder, new_path, flags));
}

// Only below /opt/ml, which must never be made on the machine. Elsewhere the caller could not open what it has made.
EXPORT int trainshed_mkdir(int folder, const char *path, mode_t mode) {
    struct place place;
    if (!locate(&place, folder, path, RESOLVE) || !is_within(place.seen, "/opt/ml"))
        return LEFT_TO_THE_KERNEL;
    return outcome(mkdirat(folder, path, mode));
}
