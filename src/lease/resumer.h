/* Getting a parked job its GPU back.
 *
 * The resumer asks for that GPU like any other waiter, but at the front of the queue. Once it has
 * it, the parked lease counts as a holder again, and only then does the resumer let go. So the GPU
 * is never free in between, and a claim that overlaps either step is caught by its confirmation. */
#pragma once

#include "lease/lease.h"
#include "state/usage_table.h"

/* All zero to begin with. */
struct resumer {
    struct lease *lease;
    int64_t retry_ns;
};

/* Whether the parked job wants its GPU back, and its owner allows that. */
bool resumer_is_due(const struct usage_table *table);

/* Call it several times a second for as long as the job is parked. It does not wait. `record` is
 * the parked lease's. */
void resumer_step(struct resumer *resumer, struct usage_table *table, const struct folder *folder,
                  const struct record *record);

/* Withdraws the request, if there is one. */
void resumer_stop(struct resumer *resumer);
