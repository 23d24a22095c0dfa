/* Where a path leads, according to a process's table of mounts. */
#pragma once

#include "base/base.h"

#include <limits.h>

struct mount_place {
    dev_t device;
    char type[32];
    char inner[PATH_MAX]; /* from the root of that file system */
};

/* `table` is a file such as /proc/self/mountinfo. The path must be free of links. */
bool mount_locate(const char *table, const char *path, struct mount_place *place);
