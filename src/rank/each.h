/* gpulease each: one lease, and a worker on each of its GPUs. */
#pragma once

#include "job/keeper.h"

struct each_options {
    char *const *argv;
    bool shows_all, binds, tags;
};

/* Returns the status to end with. */
int each_run(struct keeper *keeper, const struct gpulease_request *request,
             const struct each_options *options);
