/* Finding the job that a user means by an id, or by a start of one. */
#pragma once

#include "base/base.h"

/* Where to look. */
enum id_scope {
    IDS_LIVE = 1,    /* everyone's waiters and leases */
    IDS_STORED = 2,  /* the caller's detached jobs */
    IDS_HISTORY = 4, /* finished leases, if nothing else matches */
};

/* A whole id is taken as it is, whether or not there is such a job. A start must match exactly one.
 */
int id_lookup(const char *name, unsigned scopes, uint64_t *id, struct gpulease_error *error);
