/* A verdict in words. */
#pragma once

#include "policy/rules.h"

void explain_verdict(const struct world *world, const struct waiter *waiter, char *text,
                     size_t size);

/* Why a job has been parked. */
const char *explain_cause(enum park_cause cause);
