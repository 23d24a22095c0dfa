/* One command under one lease: what `run`, `submit` and each task of `batch` do. */
#pragma once

#include "job/keeper.h"

/* Waits for the lease, runs the command on it, and releases. Honours request->late. The launch's
 * variables are added to the lease's. Returns the status to end with. */
int job_run(struct keeper *keeper, const struct gpulease_request *request,
            const struct launch *launch);

/* Starts the command on some of the held lease's GPUs, with @UUIDS@ and @PORT@ replaced. As
 * keeper_spawn. */
int job_start(struct keeper *keeper, gpuset gpus, const struct launch *launch);

/* Given the status so far: waits for the workers and what they leave, and releases. */
int job_finish(struct keeper *keeper, int status);
