/* A GPU that does not answer has no UUID to be drained by, so its drain is named after its index.
 * The name has the number of cards too, since a container with fewer counts them differently. */
#pragma once

#include "state/drain.h"

/* What the calls of state/drain.h take in place of a UUID. */
struct word index_drain_name(const struct machine *machine, int g);

gpuset index_drain_find(const struct folder *folder, gid_t admin_gid,
                        const struct machine *machine);
