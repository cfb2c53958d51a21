// The working folder, and the functions that return a path, which must be in its seen form.
#include "places.h"

#include <stdlib.h>

EXPORT int chdir(const char *path) {
    return KERNEL_ON(SYS_chdir, path, FOLLOW | RESOLVE, 0);
}

EXPORT char *getcwd(char *buffer, size_t size) {
    char seen[PATH_MAX];
    if (!is_active() || (buffer && !size) || !folder_path(AT_FDCWD, seen))
        return NEXT(getcwd)(buffer, size);
    size_t needed = strlen(seen) + 1;
    if (size && size < needed) {
        errno = ERANGE;
        return NULL;
    }
    if (!buffer)
        buffer = malloc(size ? size : needed);
    return buffer ? strcpy(buffer, seen) : NULL;
}

EXPORT char *getwd(char *buffer) {
    return getcwd(buffer, PATH_MAX);
}

EXPORT char *get_current_dir_name(void) {
    const char *logical = getenv("PWD");
    struct stat named, actual;
    if (logical && stat(logical, &named) == 0 && stat(".", &actual) == 0 && is_same_file(&named, &actual))
        return strdup(logical);
    return getcwd(NULL, 0);
}

EXPORT ssize_t readlinkat(int folder, const char *path, char *buffer, size_t size) {
    struct place place;
    char text[PATH_MAX];
    if (!locate(&place, folder, path, RESOLVE))
        return -1;
    if (!size || (place.is_borrowed && read_disk_link(AT_FDCWD, place.path, text)))
        return fail(EINVAL);  // a link in the user's data counts as a file
    if (!read_disk_link(place.folder, place.path, text))
        return -1;
    link_text_to_seen(place.seen, text);
    size_t length = strnlen(text, size);
    memcpy(buffer, text, length);
    return length;
}

EXPORT ssize_t readlink(const char *path, char *buffer, size_t size) {
    return readlinkat(AT_FDCWD, path, buffer, size);
}

EXPORT char *realpath(const char *path, char *buffer) {
    struct place place;
    if (!locate(&place, AT_FDCWD, path, FOLLOW | RESOLVE))
        return NULL;
    if (!place.seen[0]) {
        char real[PATH_MAX];  // the oldest version of the C library's function takes no NULL
        if (!NEXT(realpath)(path, real))
            return NULL;
        return buffer ? strcpy(buffer, real) : strdup(real);
    }
    if (buffer)
        strcpy(buffer, place.seen);  // some callers use the part that was found, even after a failure
    struct stat status;
    if (KERNEL(SYS_newfstatat, place.folder, place.path, &status, 0) < 0)
        return NULL;
    return buffer ? buffer : strdup(place.seen);
}

EXPORT char *canonicalize_file_name(const char *path) {
    return realpath(path, NULL);
}

// With _FORTIFY_SOURCE a program calls these, and adds the true size of its buffer.
extern void __chk_fail(void) __attribute__((noreturn));

static void check_room(size_t size, size_t room) {
    if (size > room)
        __chk_fail();
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t room) {
    check_room(size, room);
    return getcwd(buffer, size);
}

EXPORT ssize_t __readlinkat_chk(int folder, const char *path, char *buffer, size_t size, size_t room) {
    check_room(size, room);
    return readlinkat(folder, path, buffer, size);
}

EXPORT ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t room) {
    return __readlinkat_chk(AT_FDCWD, path, buffer, size, room);
}

EXPORT char *__realpath_chk(const char *path, char *buffer, size_t room) {
    check_room(PATH_MAX, room);
    return realpath(path, buffer);
}
