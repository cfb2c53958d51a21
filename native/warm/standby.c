/* What a standby and its forks cannot do from Python. It is preloaded, so that it takes the place of `getenv`. */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* The fields of /proc/self/stat that describe the address space, numbered as in proc(5). */
enum { START_CODE = 26, END_CODE, START_STACK, START_DATA = 45, END_DATA, START_BRK, FIELDS };

/* While it is a descriptor, the name of each variable that is read is written to it, on a line of its own. */
EXPORTED int trainshed_read_names = -1;

EXPORTED char *getenv(const char *name) {
    size_t length = strlen(name);
    if (trainshed_read_names >= 0) {
        struct iovec line[] = {{(void *)name, length}, {"\n", 1}};
        if (writev(trainshed_read_names, line, 2) < 0) abort(); /* no job may start from an incomplete list */
    }
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
    }
    return NULL;
}

/* The two differ only in a setuid program, into which the loader preloads nothing. */
EXPORTED char *secure_getenv(const char *name) { return getenv(name); }

static int read_stat(unsigned long long field[FIELDS]) {
    char text[2048] = {0};
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    char *space = length > 0 ? strrchr(text, ')') : NULL; /* the end of the second field, which may hold spaces */
    for (int number = 3; number < FIELDS; number++) {
        space = space ? strchr(space + 1, ' ') : NULL;
        if (!space) return -1;
        field[number] = strtoull(space, NULL, 10);
    }
    return 0;
}

/* Make /proc show another command line and other variables. `texts` holds the one and then the other. */
EXPORTED int trainshed_show_as(const char *texts, size_t command_size, size_t size) {
    unsigned long long field[FIELDS];
    char *kept = malloc(size);
    if (!kept || read_stat(field) < 0) return -1;
    memcpy(kept, texts, size);
    unsigned long start = (unsigned long)kept;
    struct prctl_mm_map map = {
        .start_code = field[START_CODE],
        .end_code = field[END_CODE],
        .start_data = field[START_DATA],
        .end_data = field[END_DATA],
        .start_brk = field[START_BRK],
        .brk = syscall(SYS_brk, 0),
        .start_stack = field[START_STACK],
        .arg_start = start,
        .arg_end = start + command_size,
        .env_start = start + command_size,
        .env_end = start + size,
        .exe_fd = -1,
    };
    return prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0);
}

/* Once it is set, the exit is a whole one after all. */
EXPORTED int trainshed_needs_destructors = 0;

static void exit_now(int status, void *unused) {
    if (trainshed_needs_destructors) return;
    fflush(NULL);
    _exit(status);
}

/* Have `exit` skip the handlers that were registered so far. PyTorch's destructors take longer than a small job. */
EXPORTED int trainshed_skip_destructors(void) { return on_exit(exit_now, NULL); }
