// Guessing a place, for the calls that only read.
#include "places.h"

#include <linux/openat2.h>

// Whether the last relative path led to a borrowed file. The next is then guessed from the working folder's path.
static bool reads_relative_to_a_channel;

static bool climbs(const char *path) {
    for (const char *dots = strstr(path, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return true;
    return false;
}

// Whether a relative path may enter a mount, which it can only if it starts with a name from some mount's path.
static bool may_enter_a_mount(const char *path) {
    while (starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    size_t length = strcspn(path, "/");
    FOR_EACH(mount, table.mounts)
        for (const char *slash = mount->key; slash; slash = strchr(slash + 1, '/'))
            if (strncmp(slash + 1, path, length) == 0 && (slash[length + 1] == '/' || slash[length + 1] == '\0'))
                return true;
    return false;
}

// Drops doubled slashes and "./" from an absolute path.
static void tidy(char *path) {
    char *kept = path;
    for (const char *next = path; *next; next++) {
        if (starts_with(next, "/./"))
            next++;
        else if (!starts_with(next, "//"))
            *kept++ = *next;
    }
    *kept = '\0';
}

// Writes the user's file that a seen path in a channel most likely means. False if it means none.
static bool guess_source(const struct record *channel, const char *seen, char *source) {
    if (*channel->kind != CHANGED_CHANNEL && *channel->value)
        return join(source, channel->value, seen + strlen(channel->key));
    char disk[PATH_MAX];
    return to_disk(seen, disk) && borrowed_source(disk, source);
}

// Points the place at a file of the user's, if its seen path stands for one and the caller allows that.
static bool borrow(struct place *place, const char *seen) {
    const struct record *channel = place->intent & MAY_BORROW ? channel_of(seen) : NULL;
    if (!channel || !guess_source(channel, seen, place->disk))
        return false;
    place->folder = AT_FDCWD;
    place->path = place->disk;
    place->is_borrowed = true;
    return true;
}

static bool guess_relative(struct place *place) {
    if (reads_relative_to_a_channel && place->folder == AT_FDCWD && (place->intent & MAY_BORROW)) {
        if (folder_path(AT_FDCWD, place->seen) && append_name(place->seen, place->path) && borrow(place, place->seen))
            return true;
        reads_relative_to_a_channel = false;
    }
    return !may_enter_a_mount(place->path) || resolve(place);
}

static bool guess_absolute(struct place *place) {
    const char *seen = place->path;
    if (strstr(seen, "//") || strstr(seen, "/./")) {
        if (!join(place->seen, "", seen))
            return false;
        tidy(place->seen);
        seen = place->seen;
    }
    if (starts_with(seen, "/proc/") && (strstr(seen, "/root/") || strstr(seen, "/cwd/")))
        return resolve(place);
    if (borrow(place, seen) || !is_moved(mount_of(seen)))
        return true;
    place->path = place->disk;
    return to_disk(seen, place->disk);
}

bool locate(struct place *place, int folder, const char *path, int intent) {
    place->folder = place->given_folder = folder;
    place->path = place->given_path = path;
    place->intent = intent;
    place->is_borrowed = false;
    place->is_final = !is_active() || !path || !*path;
    place->seen[0] = '\0';
    if (place->is_final)
        return true;
    if ((intent & (RESOLVE | CREATE | REMOVE | WRITE)) || climbs(path))
        return resolve(place);
    return path[0] == '/' ? guess_absolute(place) : guess_relative(place);
}

// Whether a guessed place is missing with no link and no channel on the way, so that resolving it would find nothing.
// That takes one system call, where resolving takes one for each name.
static bool is_surely_missing(struct place *place) {
    if (place->is_borrowed || place->path[0] != '/' || !join(place->seen, "", place->path))
        return false;
    to_seen(place->seen);
    if (channel_of(place->seen))
        return false;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    int descriptor = KERNEL(SYS_openat2, AT_FDCWD, place->path, &how, sizeof how);
    if (descriptor >= 0)
        KERNEL(SYS_close, descriptor);
    return descriptor < 0 && errno == ENOENT;
}

bool relocate(struct place *place) {
    if (place->is_final || (errno != ENOENT && errno != ELOOP && errno != ENOTDIR))
        return false;
    if ((errno == ENOENT && is_surely_missing(place)) || !resolve(place))
        return false;
    if (place->is_borrowed && place->given_path[0] != '/' && place->given_folder == AT_FDCWD)
        reads_relative_to_a_channel = true;
    return true;
}
