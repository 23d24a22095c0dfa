/* How much more memory a process could take without anyone being killed for it. */
#pragma once

#include "base/base.h"

/* The least of what the host and each of the process's cgroups have left. 0 if it cannot be told.
 */
int64_t host_memory_room(pid_t pid);
