/* The GPUs, the leases and the queue, as JSON. The commands print it or draw their tables from it,
 * so the two cannot differ. docs/monitoring.md describes it. */
#pragma once

#include "base/json.h"

/* The caller drops the reference. */
int status_describe(json_t **status, struct gpulease_error *error);

/* The same, but a waiter behind this many of its request class has only "user" and "uid". */
#define BRIEF_BEHIND 16
int status_describe_briefly(json_t **status, struct gpulease_error *error);
