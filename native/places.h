// Finding the place on disk that a program means by a path.
//
// A call that only reads first tries a guess, which takes no system call. If it finds nothing there, the path is
// resolved name by name, as the kernel would with real mounts. A call that changes something always resolves its path.
#pragma once

#include "channels.h"

// What a call is going to do with its path.
enum intent {
    READ = 0,
    FOLLOW = 1 << 0,      // a link at the end is followed
    RESOLVE = 1 << 1,     // a guess will not do
    MAY_BORROW = 1 << 2,  // the guess may lie in the user's folder, for the caller makes sure that it is a plain file
    CREATE = 1 << 3,      // the entry is made if it is missing
    REMOVE = 1 << 4,      // the entry is removed or replaced if it is there
    WRITE = 1 << 5,       // the content or the attributes are changed
    TRUNCATE = 1 << 6,    // the old content is not needed
};

struct place {
    int folder;  // this and `path` are what the kernel must be given
    const char *path;
    bool is_final;     // it is no guess
    bool is_borrowed;  // it is the user's own file, and may only be read
    int intent;
    int given_folder;
    const char *given_path;
    char seen[PATH_MAX];  // once resolved, its absolute path with no links; empty if that cannot be told
    char disk[PATH_MAX];
};

// Finds the place for a path that starts at a folder's descriptor, and makes it ready for the intent.
bool locate(struct place *place, int folder, const char *path, int intent);

// After a call has failed, resolves a place that was only guessed. Returns whether to make the call again.
bool relocate(struct place *place);

// Resolves the place's given path name by name.
bool resolve(struct place *place);

// Writes the seen path of a folder's descriptor, or of AT_FDCWD.
bool folder_path(int folder, char *seen);

// Turns the text of a link, as the machine has it, into what the host sees. `link` is the link's own path.
// False if the link is a descriptor's, and leads to a borrowed file that has no path in the host.
bool link_text_to_seen(const char *link, char *text);

// The intent of opening a file with these flags.
int intent_of_open(int flags);

static inline int follow_unless(bool is_forbidden) {
    return is_forbidden ? 0 : FOLLOW;
}

// The result of `call`, which uses the variable `place`. It is `failure` if there is no such place.
#define AT_PLACE_OR(failure, folder, path, intent, call)         \
    ({                                                           \
        struct place place;                                      \
        int earlier_error = errno;                               \
        __typeof__(call) result = failure;                       \
        if (locate(&place, folder, path, intent)) {              \
            do                                                   \
                result = call;                                   \
            while (result == failure && relocate(&place));       \
        }                                                        \
        if (result != failure)                                   \
            errno = earlier_error;                               \
        result;                                                  \
    })

#define AT_PLACE(folder, path, intent, call) AT_PLACE_OR(-1, folder, path, intent, call)

// The same for a system call whose first two arguments are a folder and a path.
#define KERNEL_AT(number, start, given, intent, ...) \
    AT_PLACE(start, given, intent, KERNEL(number, place.folder, place.path, __VA_ARGS__))

// The same for one whose first argument is a path.
#define KERNEL_ON(number, given, intent, ...) AT_PLACE(AT_FDCWD, given, intent, KERNEL(number, place.path, __VA_ARGS__))
