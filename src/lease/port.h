/* A TCP port for each lease, so that two jobs that each start a server do not collide.
 *
 * A port is taken while someone read-locks its byte of the file that also has the outermost GPU
 * locks. The job inherits that descriptor, so the port stays taken for as long as the lease does.
 */
#pragma once

#include "state/folder.h"

#define PORT_VARIABLE "GPULEASE_PORT"

/* Takes a port that nothing uses and no lease has. `seed` says where to begin. 0 if there is none.
 */
int port_take(const struct folder *folder, uint64_t seed);

/* Holds a port that another part of the same job has taken. Returns it. */
int port_join(const struct folder *folder, int port);
