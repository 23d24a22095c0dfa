/* The owner's end of parking: `gpulease park` and `gpulease resume`. */
#pragma once

#include "state/folder.h"

/* Holds a waiter back, or parks a job and returns once it has left the GPU. */
int park_request(const struct folder *folder, uint64_t id, bool *is_waiter,
                 struct gpulease_error *error);

/* Lets either ask for its GPU again, and does not wait. */
int park_withdraw(const struct folder *folder, uint64_t id, struct gpulease_error *error);
