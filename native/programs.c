// The functions that start a program. Nothing here allocates, since the caller may be the child of a vfork.
#include "environment.h"

#include <paths.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>

#define FIRST_LINE_BYTES 256  // as in Linux
#define MOST_INTERPRETERS 4   // a script's interpreter may be a script, as in Linux
#define DEFAULT_PATH "/bin:/usr/bin"
#define BLANKS " \t"

// How a program is started: in this process, or by posix_spawn if `is_spawn`.
struct launch {
    char *const *variables;
    bool is_spawn;
    pid_t *child;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

// The parts of a #! line.
struct interpreter {
    char line[FIRST_LINE_BYTES + 1];
    char *path;
    char *argument;
};

static size_t count_arguments(char *const *arguments) {
    size_t count = 0;
    while (arguments && arguments[count])
        count++;
    return count;
}

// Reads the #! line of a file that may be run. False if it has none.
static bool read_interpreter(const char *disk, struct interpreter *found) {
    struct stat status;
    if (!read_disk_status(disk, &status, 0) || !S_ISREG(status.st_mode) || KERNEL(SYS_faccessat, AT_FDCWD, disk, X_OK))
        return false;
    int descriptor = KERNEL(SYS_openat, AT_FDCWD, disk, O_RDONLY | O_CLOEXEC);
    long length = KERNEL(SYS_read, descriptor, found->line, FIRST_LINE_BYTES);
    KERNEL(SYS_close, descriptor);
    found->line[length > 0 ? length : 0] = '\0';
    if (!starts_with(found->line, "#!"))
        return false;
    char *end = found->line + strcspn(found->line, "\n");
    while (strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    found->path = found->line + strlen("#!");
    found->path += strspn(found->path, BLANKS);
    char *blank = found->path + strcspn(found->path, BLANKS);
    found->argument = *blank ? blank + strspn(blank, BLANKS) : NULL;
    *blank = '\0';
    return *found->path != '\0';
}

// The path to give to the kernel: the given one, if that leads to the same file. NULL if there is no such place.
static const char *locate_program(struct place *place, const char *path) {
    struct stat given, meant;
    if (!locate(place, AT_FDCWD, path, FOLLOW | RESOLVE))
        return NULL;
    bool is_same = read_disk_status(path, &given, 0) && read_disk_status(place->path, &meant, 0);
    return is_same && is_same_file(&given, &meant) ? path : place->path;
}

static bool kernel_finds(const char *path) {
    struct place place;
    return locate_program(&place, path) == path;
}

static int start_on_disk(const struct launch *launch, const char *disk, char *const *arguments) {
    char room[environment_room(launch->variables)] __attribute__((aligned(sizeof(char *))));
    char *const *variables = complete_environment(launch->variables, room);
    if (!launch->is_spawn)
        return KERNEL(SYS_execve, disk, arguments, variables);
    int error = NEXT(posix_spawn)(launch->child, disk, launch->actions, launch->attributes, arguments, variables);
    return error ? fail(error) : 0;
}

static int start(const struct launch *launch, const char *path, char *const *arguments, int depth);

// Starts an interpreter, with the script's path in the place of the first argument.
static int start_script(const struct launch *launch, const struct interpreter *interpreter, const char *script,
                        char *const *arguments, int depth) {
    size_t count = count_arguments(arguments);
    char *leading[] = {interpreter->path, interpreter->argument, (char *)script};
    char *all[sizeof leading / sizeof *leading + count + 1];
    char **next = all;
    for (size_t index = 0; index < sizeof leading / sizeof *leading; index++)
        if (leading[index])
            *next++ = leading[index];
    for (size_t index = 1; index < count; index++)
        *next++ = arguments[index];
    *next = NULL;
    return depth < MOST_INTERPRETERS ? start(launch, interpreter->path, all, depth + 1) : fail(ELOOP);
}

// The kernel cannot find an interpreter in a mount, and would tell any interpreter the script's disk path.
static int start(const struct launch *launch, const char *path, char *const *arguments, int depth) {
    struct place place;
    struct interpreter interpreter;
    const char *disk = locate_program(&place, path);
    if (!disk)
        return -1;
    if (is_active() && read_interpreter(disk, &interpreter) && (disk != path || !kernel_finds(interpreter.path)))
        return start_script(launch, &interpreter, path, arguments, depth);
    return start_on_disk(launch, disk, arguments);
}

// Starts a program as execvp does, which gives a file of no known format to the shell. posix_spawnp does not.
static int start_or_interpret(const struct launch *launch, const char *path, char *const *arguments) {
    int result = start(launch, path, arguments, 0);
    if (result == 0 || errno != ENOEXEC || launch->is_spawn)
        return result;
    return start_script(launch, &(struct interpreter){.path = _PATH_BSHELL}, path, arguments, 0);
}

// Starts the first program of this name on PATH.
static int search(const struct launch *launch, const char *name, char *const *arguments) {
    if (!*name || strchr(name, '/'))
        return start_or_interpret(launch, name, arguments);
    const char *folders = getenv("PATH");
    int error = ENOENT;
    for (const char *next = folders ? folders : DEFAULT_PATH; next;) {
        size_t length = strcspn(next, ":");
        char path[length + strlen(name) + sizeof "/"];
        strcpy(stpcpy(mempcpy(path, next, length), length ? "/" : ""), name);
        next = next[length] ? next + length + 1 : NULL;
        if (access(path, X_OK) == 0 && start_or_interpret(launch, path, arguments) == 0)
            return 0;
        if (errno == EACCES)
            error = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR && errno != ESTALE && errno != ENAMETOOLONG && errno != ELOOP)
            return -1;
    }
    return fail(error);
}

EXPORT int execve(const char *path, char *const arguments[], char *const variables[]) {
    return start(&(struct launch){variables}, path, arguments, 0);
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const variables[]) {
    return search(&(struct launch){variables}, name, arguments);
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const arguments[]) {
    return execvpe(name, arguments, environ);
}

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const variables[], int flags) {
    char room[environment_room(variables)] __attribute__((aligned(sizeof(char *))));
    int intent = RESOLVE | follow_unless(flags & AT_SYMLINK_NOFOLLOW);
    return KERNEL_AT(SYS_execveat, folder, path, intent, arguments, complete_environment(variables, room), flags);
}

EXPORT int fexecve(int descriptor, char *const arguments[], char *const variables[]) {
    char room[environment_room(variables)] __attribute__((aligned(sizeof(char *))));
    return NEXT(fexecve)(descriptor, arguments, complete_environment(variables, room));
}

// Carries out one of the execl functions, whose arguments end with NULL and perhaps the variables.
static int exec_listed(__typeof__(execve) *exec, const char *path, const char *first, va_list rest, bool has_variables) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 0;
    for (const char *argument = first; argument; argument = va_arg(counted, char *))
        count++;
    va_end(counted);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t index = 1; index <= count; index++)
        arguments[index] = va_arg(rest, char *);
    return exec(path, arguments, has_variables ? va_arg(rest, char **) : environ);
}

#define EXEC_LISTED(exec, path, first, has_variables)                     \
    ({                                                                    \
        va_list rest;                                                     \
        va_start(rest, first);                                            \
        int result = exec_listed(exec, path, first, rest, has_variables); \
        va_end(rest);                                                     \
        result;                                                           \
    })

EXPORT int execl(const char *path, const char *first, ...) {
    return EXEC_LISTED(execve, path, first, false);
}

EXPORT int execle(const char *path, const char *first, ...) {
    return EXEC_LISTED(execve, path, first, true);
}

EXPORT int execlp(const char *name, const char *first, ...) {
    return EXEC_LISTED(execvpe, name, first, false);
}

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    return start(&(struct launch){variables, true, child, actions, attributes}, path, arguments, 0) ? errno : 0;
}

EXPORT int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    return search(&(struct launch){variables, true, child, actions, attributes}, name, arguments) ? errno : 0;
}

EXPORT int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int descriptor, const char *path,
                                            int flags, mode_t mode) {
    struct place place;
    if (!locate(&place, AT_FDCWD, path, intent_of_open(flags) | RESOLVE))
        return errno;
    flags |= place.is_borrowed ? BORROWED_FLAG : 0;
    return NEXT(posix_spawn_file_actions_addopen)(actions, descriptor, place.path, flags, mode);
}

EXPORT int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path) {
    struct place place;
    __typeof__(posix_spawn_file_actions_addchdir_np) *add = NEXT(posix_spawn_file_actions_addchdir_np);
    if (!add)
        return ENOSYS;  // before glibc 2.29
    return locate(&place, AT_FDCWD, path, FOLLOW | RESOLVE) ? add(actions, place.path) : errno;
}
ALIAS(posix_spawn_file_actions_addchdir, posix_spawn_file_actions_addchdir_np);
