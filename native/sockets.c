// The paths of Unix sockets.
#include "places.h"

#include <sys/socket.h>
#include <sys/un.h>

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)
#define PATH_BYTES sizeof(((struct sockaddr_un *)NULL)->sun_path)
#define REMEMBERED 64

// An address for the kernel. A disk path that is too long for one is reached through a descriptor of its folder.
struct address {
    const struct sockaddr *pointer;
    socklen_t length;
    struct sockaddr_un storage;
    char given[PATH_BYTES + 1];
    int folder;
};

// The latest sockets that were bound in that way, since getsockname must tell their paths.
static struct {
    char bound[PATH_BYTES];
    char given[PATH_BYTES + 1];
} long_paths[REMEMBERED];
static unsigned long_path_count;

// Copies the path out of an address. False if it is of another kind, or abstract.
static bool read_path(const struct sockaddr *address, socklen_t length, char *path) {
    if (!address || length <= PATH_OFFSET || length > sizeof(struct sockaddr_un) || address->sa_family != AF_UNIX)
        return false;
    *(char *)mempcpy(path, ((struct sockaddr_un *)address)->sun_path, length - PATH_OFFSET) = '\0';
    return path[0] != '\0';
}

static bool translate(struct address *address, const struct sockaddr *given, socklen_t length, int intent) {
    struct place place;
    address->pointer = given;
    address->length = length;
    address->folder = -1;
    if (!read_path(given, length, address->given))
        return true;
    if (!locate(&place, AT_FDCWD, address->given, intent))
        return false;
    bool is_elsewhere = place.path != address->given && (place.is_borrowed || is_moved(mount_of(place.seen)));
    if (!is_elsewhere)
        return true;
    if (strlen(place.disk) >= PATH_BYTES) {
        char *slash = strrchr(place.disk, '/');
        *slash = '\0';
        address->folder = KERNEL(SYS_openat, AT_FDCWD, place.disk, O_PATH | O_CLOEXEC);
        if (address->folder < 0)
            return false;
        *slash = '/';
        join(place.disk, descriptor_path(address->folder, (char[DESCRIPTOR_PATH_BYTES]){0}), slash);
    }
    if (strlen(place.disk) >= PATH_BYTES)
        return refuse(ENAMETOOLONG);
    address->storage.sun_family = AF_UNIX;
    address->pointer = (struct sockaddr *)&address->storage;
    address->length = stpcpy(address->storage.sun_path, place.disk) + 1 - (char *)&address->storage;
    return true;
}

// The result of `call`, which uses the variable `address`.
#define AT_ADDRESS(given, length, intent, call)                                  \
    ({                                                                           \
        struct address address;                                                  \
        ssize_t result = translate(&address, given, length, intent) ? call : -1; \
        if (address.folder >= 0)                                                 \
            close_quietly(address.folder);                                       \
        result;                                                                  \
    })

static int bind_address(int socket, const struct address *address) {
    int result = KERNEL(SYS_bind, socket, address->pointer, address->length);
    if (result == 0 && address->folder >= 0) {
        unsigned slot = __atomic_fetch_add(&long_path_count, 1, __ATOMIC_RELAXED) % REMEMBERED;
        strcpy(long_paths[slot].bound, address->storage.sun_path);
        strcpy(long_paths[slot].given, address->given);
    }
    return result;
}

EXPORT int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
    return AT_ADDRESS(given.__sockaddr__, length, CREATE, bind_address(socket, &address));
}

EXPORT int connect(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
    __typeof__(connect) *next = NEXT(connect);
    return AT_ADDRESS(given.__sockaddr__, length, FOLLOW | RESOLVE, next(socket, address.pointer, address.length));
}

EXPORT ssize_t sendto(int socket, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t length) {
    __typeof__(sendto) *next = NEXT(sendto);
    return AT_ADDRESS(to.__sockaddr__, length, FOLLOW | RESOLVE,
                      next(socket, data, size, flags, address.pointer, address.length));
}

static ssize_t send_message(int socket, struct msghdr message, const struct address *address, int flags) {
    message.msg_name = (void *)address->pointer;
    message.msg_namelen = address->length;
    return NEXT(sendmsg)(socket, &message, flags);
}

EXPORT ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    if (!message || !message->msg_name)
        return NEXT(sendmsg)(socket, message, flags);
    return AT_ADDRESS(message->msg_name, message->msg_namelen, FOLLOW | RESOLVE,
                      send_message(socket, *message, &address, flags));
}

static void bound_path_to_seen(char *path) {
    for (unsigned age = 1; age <= REMEMBERED; age++) {
        unsigned slot = (long_path_count - age) % REMEMBERED;
        if (equals(long_paths[slot].bound, path)) {
            strcpy(path, long_paths[slot].given);
            return;
        }
    }
    to_seen(path);
}

// Carries out getsockname or getpeername, with a path in its seen form.
static int get_address(long call, int socket, struct sockaddr *address, socklen_t *length) {
    char path[PATH_MAX];
    socklen_t room = length ? *length : 0;
    if (KERNEL(call, socket, address, length) < 0)
        return -1;
    if (*length > room || !is_active() || !read_path(address, *length, path))
        return 0;
    bound_path_to_seen(path);
    socklen_t needed = PATH_OFFSET + strlen(path) + 1;
    if (needed <= room && strlen(path) < PATH_BYTES) {
        strcpy(((struct sockaddr_un *)address)->sun_path, path);
        *length = needed;
    }
    return 0;
}

EXPORT int getsockname(int socket, __SOCKADDR_ARG address, socklen_t *length) {
    return get_address(SYS_getsockname, socket, address.__sockaddr__, length);
}

EXPORT int getpeername(int socket, __SOCKADDR_ARG address, socklen_t *length) {
    return get_address(SYS_getpeername, socket, address.__sockaddr__, length);
}
