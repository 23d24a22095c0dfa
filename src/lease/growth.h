/* Raising the promise of a --vram auto lease.
 *
 * The difference is asked for like any share, but at the front of the queue, so it never comes out
 * of another's promise. Once it is granted it is added to the lease's own, and only then let go. */
#pragma once

#include "state/record.h"
#include "state/usage_table.h"

/* Waits until the lease promises this much, for as long as its neighbours may still make room.
 * Returns whether the promise has grown at all: if another process has raised it meanwhile, the
 * caller must see what it still needs. It gives up once `dismissal` is readable. */
bool growth_obtain(struct usage_table *table, const struct record *record, int64_t bytes,
                   int dismissal);
