/* `gpulease set`: changing a job through its record, its file in the store, or both. */
#pragma once

#include "lease/change.h"

/* `name` is an id or a start of one. */
int set_job(const char *name, const struct change *change, struct gpulease_error *error);
