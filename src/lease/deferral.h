/* A waiter in another container can be awake and yet see a GPU as busy that is free to us, and so
 * never take its turn. Each waiter therefore notes for how long it has deferred to others. */
#pragma once

#include "lease/snapshot.h"

#define MAX_DEFERRALS 8

struct lease;

/* Another waiter whose turn it was, and since when. */
struct deferral {
    uint64_t id;
    int64_t since_ns;
};

/* NULL unless it was that waiter's turn in the lease's last pass. */
const struct deferral *deferral_find(const struct lease *lease, uint64_t id);

/* Notes in `next` whose turn it is now, and leaves out the class of any that has let two seconds of
 * its turn go by. Returns whether there was one. */
bool deferral_skip_overdue(const struct lease *lease, struct snapshot *snapshot,
                           const struct queue_entry *self, struct deferral *next);
