// The functions that change a file's size, mode, owner, times or extended attributes.
//
// Some take a descriptor, which may be open only for reading. That of a borrowed file is replaced by its path.
#include "places.h"

#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#define NANOSECONDS_IN_A_MICROSECOND 1000
#define PATH_OF(descriptor) descriptor_path(descriptor, (char[DESCRIPTOR_PATH_BYTES]){0})

static int intent_of(int flags) {
    return WRITE | follow_unless(flags & AT_SYMLINK_NOFOLLOW);
}

// Whether a call that takes a folder and a path is meant for that descriptor itself, and that is a borrowed file's.
static bool means_borrowed(int folder, const char *path) {
    return (!path || !*path) && is_borrowed(folder);
}

EXPORT int truncate(const char *path, off_t length) {
    return KERNEL_ON(SYS_truncate, path, FOLLOW | WRITE | (length ? 0 : TRUNCATE), length);
}
ALIAS(truncate64, truncate);

EXPORT int chmod(const char *path, mode_t mode) {
    return KERNEL_AT(SYS_fchmodat, AT_FDCWD, path, FOLLOW | WRITE, mode);
}

EXPORT int fchmodat(int folder, const char *path, mode_t mode, int flags) {
    if (means_borrowed(folder, path))
        return chmod(PATH_OF(folder), mode);
    return AT_PLACE(folder, path, intent_of(flags), NEXT(fchmodat)(place.folder, place.path, mode, flags));
}

EXPORT int lchmod(const char *path, mode_t mode) {
    return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchmod(int descriptor, mode_t mode) {
    return is_borrowed(descriptor) ? chmod(PATH_OF(descriptor), mode) : KERNEL(SYS_fchmod, descriptor, mode);
}

EXPORT int fchownat(int folder, const char *path, uid_t user, gid_t group, int flags) {
    if (means_borrowed(folder, path))
        return chown(PATH_OF(folder), user, group);
    return KERNEL_AT(SYS_fchownat, folder, path, intent_of(flags), user, group, flags);
}

EXPORT int chown(const char *path, uid_t user, gid_t group) {
    return fchownat(AT_FDCWD, path, user, group, 0);
}

EXPORT int lchown(const char *path, uid_t user, gid_t group) {
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchown(int descriptor, uid_t user, gid_t group) {
    if (is_borrowed(descriptor))
        return chown(PATH_OF(descriptor), user, group);
    return KERNEL(SYS_fchown, descriptor, user, group);
}

// With no path, it is the descriptor's own times that are set.
static int set_times(int folder, const char *path, const struct timespec times[2], int flags) {
    if (means_borrowed(folder, path))
        return set_times(AT_FDCWD, PATH_OF(folder), times, 0);
    return KERNEL_AT(SYS_utimensat, folder, path, intent_of(flags), times, flags);
}

static int set_coarse_times(int folder, const char *path, const struct timeval times[2], int flags) {
    if (!times)
        return set_times(folder, path, NULL, flags);
    struct timespec fine[] = {
        {times[0].tv_sec, times[0].tv_usec * NANOSECONDS_IN_A_MICROSECOND},
        {times[1].tv_sec, times[1].tv_usec * NANOSECONDS_IN_A_MICROSECOND},
    };
    return set_times(folder, path, fine, flags);
}

EXPORT int utimensat(int folder, const char *path, const struct timespec times[2], int flags) {
    return set_times(folder, path, times, flags);
}

EXPORT int futimens(int descriptor, const struct timespec times[2]) {
    return descriptor < 0 ? fail(EBADF) : set_times(descriptor, NULL, times, 0);
}

EXPORT int futimesat(int folder, const char *path, const struct timeval times[2]) {
    return set_coarse_times(folder, path, times, 0);
}

EXPORT int futimes(int descriptor, const struct timeval times[2]) {
    return set_coarse_times(descriptor, NULL, times, 0);
}

EXPORT int utimes(const char *path, const struct timeval times[2]) {
    return set_coarse_times(AT_FDCWD, path, times, 0);
}

EXPORT int lutimes(const char *path, const struct timeval times[2]) {
    return set_coarse_times(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

EXPORT int utime(const char *path, const struct utimbuf *times) {
    if (!times)
        return set_times(AT_FDCWD, path, NULL, 0);
    struct timespec fine[] = {{times->actime, 0}, {times->modtime, 0}};
    return set_times(AT_FDCWD, path, fine, 0);
}

EXPORT int setxattr(const char *path, const char *name, const void *value, size_t size, int flags) {
    return KERNEL_ON(SYS_setxattr, path, FOLLOW | WRITE, name, value, size, flags);
}

EXPORT int lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags) {
    return KERNEL_ON(SYS_lsetxattr, path, WRITE, name, value, size, flags);
}

EXPORT int fsetxattr(int descriptor, const char *name, const void *value, size_t size, int flags) {
    if (is_borrowed(descriptor))
        return setxattr(PATH_OF(descriptor), name, value, size, flags);
    return KERNEL(SYS_fsetxattr, descriptor, name, value, size, flags);
}

EXPORT int removexattr(const char *path, const char *name) {
    return KERNEL_ON(SYS_removexattr, path, FOLLOW | WRITE, name);
}

EXPORT int lremovexattr(const char *path, const char *name) {
    return KERNEL_ON(SYS_lremovexattr, path, WRITE, name);
}

EXPORT int fremovexattr(int descriptor, const char *name) {
    return is_borrowed(descriptor) ? removexattr(PATH_OF(descriptor), name) : KERNEL(SYS_fremovexattr, descriptor, name);
}
