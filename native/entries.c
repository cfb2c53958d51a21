// The functions that add, remove and rename the entries of folders.
#include "places.h"

#include <stdio.h>

EXPORT int mkdirat(int folder, const char *path, mode_t mode) {
    return AT_PLACE(folder, path, CREATE, KERNEL_OWN(SYS_mkdirat, place.folder, place.path, mode));
}

EXPORT int mkdir(const char *path, mode_t mode) {
    return mkdirat(AT_FDCWD, path, mode);
}

EXPORT int mknodat(int folder, const char *path, mode_t mode, dev_t device) {
    return KERNEL_AT(SYS_mknodat, folder, path, CREATE, mode, device);
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device) {
    return mknodat(AT_FDCWD, path, mode, device);
}

// Programs that were built before glibc 2.33 call these two.
EXPORT int __xmknodat(int version, int folder, const char *path, mode_t mode, dev_t *device) {
    return mknodat(folder, path, mode, *device);
}

EXPORT int __xmknod(int version, const char *path, mode_t mode, dev_t *device) {
    return mknodat(AT_FDCWD, path, mode, *device);
}

EXPORT int mkfifoat(int folder, const char *path, mode_t mode) {
    return mknodat(folder, path, mode | S_IFIFO, 0);
}

EXPORT int mkfifo(const char *path, mode_t mode) {
    return mkfifoat(AT_FDCWD, path, mode);
}

EXPORT int unlinkat(int folder, const char *path, int flags) {
    return KERNEL_AT(SYS_unlinkat, folder, path, REMOVE, flags);
}

EXPORT int unlink(const char *path) {
    return unlinkat(AT_FDCWD, path, 0);
}

EXPORT int rmdir(const char *path) {
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

EXPORT int remove(const char *path) {
    int result = unlink(path);
    return result < 0 && errno == EISDIR ? rmdir(path) : result;
}

// Makes sure that no stand-in leaves the channels with this entry, since only there is it understood.
static bool prepare_move(const struct place *from, const struct place *to) {
    if (!from->seen[0] || channel_of(to->seen))
        return true;
    FOR_EACH(channel, table.channels)
        if (is_within(channel->key, from->seen))
            return refuse(EXDEV);
    struct stat status;
    if (!channel_of(from->seen) || !read_disk_status(from->disk, &status, AT_SYMLINK_NOFOLLOW))
        return true;
    return S_ISDIR(status.st_mode) ? refuse(EXDEV) : copy_up(from->disk, true);  // EXDEV makes `mv` copy
}

EXPORT int renameat2(int old_folder, const char *old_path, int new_folder, const char *new_path, unsigned flags) {
    struct place from, to;
    if (!locate(&from, old_folder, old_path, REMOVE) || !locate(&to, new_folder, new_path, CREATE | REMOVE))
        return -1;
    if (!prepare_move(&from, &to) || ((flags & RENAME_EXCHANGE) && !prepare_move(&to, &from)))
        return -1;
    return KERNEL_OWN(flags ? SYS_renameat2 : SYS_renameat, from.folder, from.path, to.folder, to.path, flags);
}

EXPORT int renameat(int old_folder, const char *old_path, int new_folder, const char *new_path) {
    return renameat2(old_folder, old_path, new_folder, new_path, 0);
}

EXPORT int rename(const char *old_path, const char *new_path) {
    return renameat2(AT_FDCWD, old_path, AT_FDCWD, new_path, 0);
}

EXPORT int linkat(int old_folder, const char *old_path, int new_folder, const char *new_path, int flags) {
    if (old_path && !*old_path && is_borrowed(old_folder))
        return fail(EXDEV);
    struct place from, to;
    // A second name for the user's file would let writes through, so it is one for a copy.
    if (!locate(&from, old_folder, old_path, WRITE | follow_unless(!(flags & AT_SYMLINK_FOLLOW))))
        return fail(errno == EROFS ? EXDEV : errno);
    struct stat status;
    if (KERNEL(SYS_newfstatat, from.folder, from.path, &status, AT_SYMLINK_NOFOLLOW | (flags & AT_EMPTY_PATH)) < 0)
        return -1;
    if (!locate(&to, new_folder, new_path, CREATE))
        return -1;
    return KERNEL_OWN(SYS_linkat, from.folder, from.path, to.folder, to.path, flags);
}

EXPORT int link(const char *old_path, const char *new_path) {
    return linkat(AT_FDCWD, old_path, AT_FDCWD, new_path, 0);
}

// Whether the kernel would follow a link with this text into a folder of the machine's that the host does not see.
static bool would_mislead(const char *text) {
    const struct record *mount = text && is_active() ? mount_of(text) : NULL;
    struct stat status;
    return is_moved(mount) && read_disk_status(mount->key, &status, 0);
}

// Any other text is stored as it is, so that a link among the checkpoints means the same to the next job.
EXPORT int symlinkat(const char *text, int folder, const char *path) {
    char disk[PATH_MAX];
    if (would_mislead(text) && to_disk(text, disk))
        text = disk;
    return AT_PLACE(folder, path, CREATE, KERNEL(SYS_symlinkat, text, place.folder, place.path));
}

EXPORT int symlink(const char *text, const char *path) {
    return symlinkat(text, AT_FDCWD, path);
}
