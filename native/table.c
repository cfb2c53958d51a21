// Loading the table, and looking paths up in it.
#include "table.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SMALLEST_RECORD_BYTES 3  // a kind, and the ends of an empty key and an empty value

struct table table;

// Lists the records of these kinds in `room`.
static struct records gather(char *text, size_t size, const char *kinds, struct record *room) {
    struct records found = {room, room};
    for (char *kind = text; kind < text + size;) {
        char *key = kind + 1;
        char *value = key + strlen(key) + 1;
        if (strchr(kinds, *kind))
            *found.end++ = (struct record){kind, key, value};
        kind = value + strlen(value) + 1;
    }
    return found;
}

static void *map(size_t size, int flags, int descriptor) {
    return (void *)KERNEL(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
}

void load_table(const char *path) {
    int descriptor = KERNEL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return;
    size_t size = KERNEL(SYS_lseek, descriptor, 0, SEEK_END);
    char *text = map(size, MAP_SHARED, descriptor);
    KERNEL(SYS_close, descriptor);
    struct record *room = map(size / SMALLEST_RECORD_BYTES * sizeof *room, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (text == MAP_FAILED || room == MAP_FAILED)
        return;
    table.mounts = gather(text, size, (char[]){MOUNT, 0}, room);
    const char channel_kinds[] = {UNCHANGED_CHANNEL, CHANGED_CHANNEL, READ_ONLY_CHANNEL, 0};
    table.channels = gather(text, size, channel_kinds, table.mounts.end);
    table.hosts = gather(text, size, (char[]){HOST, 0}, table.channels.end);
    table.settings = gather(text, size, (char[]){SETTING, 0}, table.hosts.end);
    table.path = setting("table");  // not the variable's own text, which a program may overwrite with its title
}

bool is_active(void) {
    static bool has_looked;
    if (!has_looked && environ) {  // other libraries may call before this one's constructor has run
        has_looked = true;
        int error = errno;
        const char *path = NULL;
        for (char **entry = environ; *entry; entry++)  // not getenv, since bash has one of its own
            if (starts_with(*entry, TABLE_VARIABLE "="))
                path = strchr(*entry, '=') + 1;
        if (path)
            load_table(path);
        errno = error;
    }
    return table.path != NULL;
}

// Loads the table before the program can start threads, or clear its variables.
__attribute__((constructor)) static void start(void) {
    is_active();
}

const char *setting(const char *name) {
    FOR_EACH(each, table.settings)
        if (equals(each->key, name))
            return each->value;
    return NULL;
}

const struct record *mount_of(const char *seen) {
    FOR_EACH(mount, table.mounts)  // inner ones are listed first
        if (is_within(seen, mount->key))
            return mount;
    return NULL;
}

const struct record *channel_of(const char *seen) {
    FOR_EACH(channel, table.channels)
        if (is_within(seen, channel->key))
            return channel;
    return NULL;
}

bool is_moved(const struct record *mount) {
    return mount && !equals(mount->key, mount->value);
}

bool to_disk(const char *seen, char *disk) {
    const struct record *mount = mount_of(seen);
    if (!mount)
        return join(disk, "", seen);
    return join(disk, mount->value, seen + strlen(mount->key));
}

void to_seen(char *path) {
    const struct record *innermost = NULL;
    FOR_EACH(mount, table.mounts)
        if (is_within(path, mount->value) && (!innermost || strlen(mount->value) > strlen(innermost->value)))
            innermost = mount;
    if (innermost)
        join(path, innermost->key, path + strlen(innermost->value));
}
