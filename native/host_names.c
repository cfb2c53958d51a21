// The host's own name, and the names and addresses of the job's hosts.
//
// A name is looked up by giving the C library its address, which it parses without asking anyone.
#include "table.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/utsname.h>

static const struct record *host_named(const char *name) {
    if (name && is_active())
        FOR_EACH(host, table.hosts)
            if (strcasecmp(host->key, name) == 0)
                return host;
    return NULL;
}

static const struct record *host_at(const void *address, int family) {
    char text[INET_ADDRSTRLEN];
    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)address))
        return host_at((const char *)address + sizeof(struct in6_addr) - sizeof(struct in_addr), AF_INET);
    if (family == AF_INET && is_active() && inet_ntop(AF_INET, address, text, sizeof text))
        FOR_EACH(host, table.hosts)
            if (equals(host->value, text))
                return host;
    return NULL;
}

EXPORT int uname(struct utsname *system) {
    if (KERNEL(SYS_uname, system) < 0)
        return -1;
    const char *name = is_active() ? setting("host name") : NULL;
    if (name)
        strncpy(system->nodename, name, sizeof system->nodename - 1);
    return 0;
}

EXPORT int gethostname(char *name, size_t size) {
    struct utsname system;
    if (uname(&system) < 0)
        return -1;
    strncpy(name, system.nodename, size);
    return strlen(system.nodename) < size ? 0 : fail(ENAMETOOLONG);
}

EXPORT int __gethostname_chk(char *name, size_t size, size_t room) {
    return gethostname(name, size < room ? size : room);
}

EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    const struct record *host = hints && (hints->ai_flags & AI_NUMERICHOST) ? NULL : host_named(name);
    if (!host)
        return NEXT(getaddrinfo)(name, service, hints, found);
    int error = NEXT(getaddrinfo)(host->value, service, hints, found);
    if (!error && (*found)->ai_canonname) {
        free((*found)->ai_canonname);
        (*found)->ai_canonname = strdup(host->key);
    }
    return error == EAI_ADDRFAMILY ? EAI_NONAME : error;
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t length, char *name, socklen_t name_size, char *service,
                       socklen_t service_size, int flags) {
    const struct record *host = NULL;
    if (address && length >= sizeof(struct sockaddr_in) && address->sa_family == AF_INET)
        host = host_at(&((struct sockaddr_in *)address)->sin_addr, AF_INET);
    if (address && length >= sizeof(struct sockaddr_in6) && address->sa_family == AF_INET6)
        host = host_at(&((struct sockaddr_in6 *)address)->sin6_addr, AF_INET6);
    if (!host || !name || !name_size || (flags & NI_NUMERICHOST))
        return NEXT(getnameinfo)(address, length, name, name_size, service, service_size, flags);
    if (strlen(host->key) >= name_size)
        return EAI_OVERFLOW;
    strcpy(name, host->key);
    return service ? NEXT(getnameinfo)(address, length, NULL, 0, service, service_size, flags & ~NI_NAMEREQD) : 0;
}

static struct hostent *with_name(struct hostent *entry, const struct record *host) {
    if (entry && host)
        entry->h_name = (char *)host->key;
    return entry;
}

EXPORT struct hostent *gethostbyname2(const char *name, int family) {
    const struct record *host = host_named(name);
    return with_name(NEXT(gethostbyname2)(host ? host->value : name, family), host);
}

EXPORT struct hostent *gethostbyname(const char *name) {
    const struct record *host = host_named(name);
    return with_name(NEXT(gethostbyname)(host ? host->value : name), host);
}

EXPORT struct hostent *gethostbyaddr(const void *address, socklen_t length, int family) {
    const struct record *host = host_at(address, family);
    return host ? gethostbyname(host->key) : NEXT(gethostbyaddr)(address, length, family);
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *buffer, size_t size,
                            struct hostent **found, int *error) {
    const struct record *host = host_named(name);
    int result = NEXT(gethostbyname2_r)(host ? host->value : name, family, entry, buffer, size, found, error);
    if (result == 0)
        with_name(*found, host);
    return result;
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size, struct hostent **found,
                           int *error) {
    if (host_named(name))
        return gethostbyname2_r(name, AF_INET, entry, buffer, size, found, error);
    return NEXT(gethostbyname_r)(name, entry, buffer, size, found, error);
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry, char *buffer,
                           size_t size, struct hostent **found, int *error) {
    const struct record *host = host_at(address, family);
    if (host)
        return gethostbyname_r(host->key, entry, buffer, size, found, error);
    return NEXT(gethostbyaddr_r)(address, length, family, entry, buffer, size, found, error);
}
