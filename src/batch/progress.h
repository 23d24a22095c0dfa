/* What a batch says of itself: a bar while it runs, and a summary at the end. Both on stderr. */
#pragma once

#include "batch/batch.h"

struct progress {
    const struct batch *batch;
    bool is_wanted, is_drawn;
    int ended_before;
    int64_t began_ns, next_ns;
};

void progress_begin(struct progress *progress, const struct batch *batch);

/* Draws the bar if that is due. `running` may be UNKNOWN. Returns when to call again, or NEVER. */
int64_t progress_show(struct progress *progress, int running);

/* Call before any message. */
void progress_erase(struct progress *progress);

/* Returns whether every task has succeeded. */
bool progress_summarize(const struct batch *batch, int64_t elapsed_ns);
