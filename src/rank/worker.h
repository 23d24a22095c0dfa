/* Starting one of the workers of `each` and `rank`. */
#pragma once

#include "job/keeper.h"
#include "rank/assignment.h"

/* Starts the command on the assigned GPUs, with @RANK@ and @ORDINAL@ replaced and, if it `binds`,
 * on the CPUs nearest to them. `stdio` and the result are as for keeper_spawn. */
int worker_start(struct keeper *keeper, const struct assignment *assignment, bool binds,
                 char *const *argv, const int *stdio);

/* All that the keeper of `gpulease rank` does. Returns the status to end with. */
int worker_run_rank(struct keeper *keeper, const struct gpulease_request *request,
                    const struct gpulease_rank_options *options, char *const *argv);
