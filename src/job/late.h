/* --late: the job starts at once. Its keeper asks for the lease when the first of the job's hooks
 * calls, and gives every hook the same answer. */
#pragma once

#include "job/keeper.h"

/* What job_run does for a late request. */
int late_run(struct keeper *keeper, const struct gpulease_request *request,
             const struct launch *launch);
