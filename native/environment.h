// Giving a new program the variables that keep it in the host, whichever ones its parent has chosen.
#pragma once

#include "places.h"

// The bytes that `complete_environment` needs. The caller takes them from its stack: after vfork nothing may allocate.
size_t environment_room(char *const *variables);

// The variables, with this library and its table added, and with disk paths in those that the loader reads.
char *const *complete_environment(char *const *variables, void *room);
