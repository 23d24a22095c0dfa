/* GPUs that an administrator has taken out of service. Each is a file in drained/, named by its
 * UUID: a line "drain v1 UUID", and then the reason. It counts only if root or the admin group owns
 * it. Anyone can rename a file here, so without that line any file of root's would do. */
#pragma once

#include "policy/gpu.h"
#include "state/folder.h"

#define DRAIN_FOLDER "drained"
#define DRAIN_FORMAT 1
#define DRAIN_REASON_SIZE 256

gpuset drain_find(const struct folder *folder, gid_t admin_gid, const struct machine *machine);

/* Whether the GPU is drained. If so, gives the reason, cleaned. */
bool drain_read(const struct folder *folder, gid_t admin_gid, const char *uuid,
                char reason[DRAIN_REASON_SIZE]);

/* For root and members of the admin group. These fail with errno. */
bool drain_set(const struct folder *folder, gid_t admin_gid, const char *uuid, const char *reason);
bool drain_clear(const struct folder *folder, const char *uuid);
