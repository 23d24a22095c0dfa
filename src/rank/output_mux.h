/* Joins the workers' output, a whole line at a time.
 *
 * A process of its own does the writing, so that a reader who stalls cannot hold up
 * the keeper. It is no descendant of the keeper: it is not ended with the job, and lasts until the
 * last pipe is closed and emptied. The keeper's own messages go through it too. */
#pragma once

#include "job/keeper.h"

struct output_mux {
    int control;
    int flushes;           /* asked for, and not yet answered */
    bool has_failed;       /* output could not be written, and that has been said */
    int ends[MAX_GPUS][2]; /* each worker's stdout and stderr, for the caller to close */
};

/* Call it before the first worker starts. */
int output_mux_start(struct output_mux *mux, int workers, bool tags, struct gpulease_error *error);

/* Waits until all that has been written so far is out, or the time has come. Returns false if a
 * fatal signal comes first. */
bool output_mux_flush(struct output_mux *mux, struct keeper *keeper, int64_t until_ns);
