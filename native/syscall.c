// syscall(), by which Rust, libuv and others make the calls that an older C library has no function for.
#include "places.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#define ARGUMENTS 6

// The headers of the oldest glibc lack it.
int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status);

// A case that is carried out by one of this library's functions, which ignores the arguments that it does not have.
#define CASE(number, function) \
    case number:               \
        return ((int (*)(long, long, long, long, long))(void *)function)(a[0], a[1], a[2], a[3], a[4])

static int access_at(int folder, const char *path, int mode) {
    return faccessat(folder, path, mode, 0);
}

static int chmod_at(int folder, const char *path, mode_t mode) {
    return fchmodat(folder, path, mode, 0);
}

static int working_folder(char *buffer, size_t size) {
    return getcwd(buffer, size) ? (int)strlen(buffer) + 1 : -1;
}

// Its rules for resolving a path are the kernel's alone. Callers fall back to openat, as they must before Linux 5.6.
static int refuse_openat2(void) {
    return fail(ENOSYS);
}

EXPORT long syscall(long number, ...) {
    long a[ARGUMENTS];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < ARGUMENTS; index++)
        a[index] = va_arg(arguments, long);
    va_end(arguments);

    switch (number) {
        CASE(SYS_openat, openat);
        CASE(SYS_openat2, refuse_openat2);
        CASE(SYS_newfstatat, fstatat);
        CASE(SYS_statx, statx);
        CASE(SYS_statfs, statfs);
        CASE(SYS_faccessat, access_at);
        CASE(SYS_faccessat2, faccessat);
        CASE(SYS_readlinkat, readlinkat);
        CASE(SYS_chdir, chdir);
        CASE(SYS_getcwd, working_folder);
        CASE(SYS_mkdirat, mkdirat);
        CASE(SYS_mknodat, mknodat);
        CASE(SYS_unlinkat, unlinkat);
        CASE(SYS_renameat, renameat);
        CASE(SYS_renameat2, renameat2);
        CASE(SYS_linkat, linkat);
        CASE(SYS_symlinkat, symlinkat);
        CASE(SYS_truncate, truncate);
        CASE(SYS_fchmod, fchmod);
        CASE(SYS_fchmodat, chmod_at);
        CASE(SYS_fchmodat2, fchmodat);
        CASE(SYS_fchown, fchown);
        CASE(SYS_fchownat, fchownat);
        CASE(SYS_utimensat, utimensat);
        CASE(SYS_execve, execve);
        CASE(SYS_execveat, execveat);
        CASE(SYS_uname, uname);
#if defined(__x86_64__)
        CASE(SYS_open, open);
        CASE(SYS_creat, creat);
        CASE(SYS_stat, stat);
        CASE(SYS_lstat, lstat);
        CASE(SYS_access, access);
        CASE(SYS_readlink, readlink);
        CASE(SYS_mkdir, mkdir);
        CASE(SYS_rmdir, rmdir);
        CASE(SYS_unlink, unlink);
        CASE(SYS_rename, rename);
        CASE(SYS_link, link);
        CASE(SYS_symlink, symlink);
        CASE(SYS_chmod, chmod);
        CASE(SYS_chown, chown);
        CASE(SYS_lchown, lchown);
#endif
    }
    return system_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
