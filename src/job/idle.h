/* Whether a hold's GPUs go unused. Whatever cannot be told counts as use. */
#pragma once

#include "lease/lease.h"

struct idleness {
    int64_t limit_ns; /* may be NEVER */
    int64_t used_ns;  /* when use was last seen */
    int64_t next_check_ns;
    int64_t last_job_ms; /* when the last job within the hold ended */
};

void idleness_begin(struct idleness *idleness, int64_t limit_ns);

/* Checks, if that is due. Returns whether the limit has been reached. */
bool idleness_is_over(struct idleness *idleness, struct lease *hold);
