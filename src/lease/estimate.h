/* Where the promise of a --vram auto request starts. */
#pragma once

#include "lease/lease.h"

/* Settles the terms of a lease that has a reading but no record yet. They promise what the user's
 * recent jobs of the same label have needed, as far as a GPU of the pool can. Where the hook cannot
 * count, they become those of a whole lease, and the lease gets a warning. */
void estimate_settle(struct lease *lease, gpuset pool);
