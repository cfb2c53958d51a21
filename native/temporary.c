// The functions that make a temporary file or folder.
#include "places.h"

#include <stdio.h>
#include <stdlib.h>

#define RANDOM_PART "XXXXXX"

// Copies the letters that were chosen for the place's template into the caller's.
static void copy_choice(const struct place *place, char *template, size_t suffix_length) {
    size_t length = strlen(RANDOM_PART) + suffix_length;
    memmove(template + strlen(template) - length, place->path + strlen(place->path) - length, length);
}

EXPORT int mkostemps(char *template, int suffix_length, int flags) {
    struct place place;
    if (!locate(&place, AT_FDCWD, template, CREATE))
        return -1;
    int descriptor = NEXT(mkostemps)((char *)place.path, suffix_length, flags);
    if (descriptor >= 0)
        copy_choice(&place, template, suffix_length);
    return descriptor;
}
ALIAS(mkostemps64, mkostemps);

EXPORT int mkostemp(char *template, int flags) {
    return mkostemps(template, 0, flags);
}
ALIAS(mkostemp64, mkostemp);

EXPORT int mkstemps(char *template, int suffix_length) {
    return mkostemps(template, suffix_length, 0);
}
ALIAS(mkstemps64, mkstemps);

EXPORT int mkstemp(char *template) {
    return mkostemps(template, 0, 0);
}
ALIAS(mkstemp64, mkstemp);

EXPORT char *mkdtemp(char *template) {
    struct place place;
    if (!locate(&place, AT_FDCWD, template, CREATE) || !NEXT(mkdtemp)((char *)place.path))
        return NULL;
    copy_choice(&place, template, 0);
    return template;
}

EXPORT FILE *tmpfile(void) {
    char template[] = P_tmpdir "/tmpf" RANDOM_PART;
    int descriptor = mkstemp(template);
    if (descriptor < 0)
        return NULL;
    unlink(template);
    FILE *stream = fdopen(descriptor, "w+b");
    if (!stream)
        close_quietly(descriptor);
    return stream;
}
ALIAS(tmpfile64, tmpfile);
