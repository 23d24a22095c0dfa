/* Telling "not now" from "never", for a request that has been accepted. */
#pragma once

#include "base/clock.h"
#include "policy/gpu.h"

#define TROUBLE_RETRY_NS SECOND

/* Whether the result is a failure of the driver, the disk or the system. */
bool trouble_may_pass(int result);

/* A request that was sound may be refused only because a GPU is failing, and that GPU may come
 * back. If one is failing, this turns the refusal into a failure of the driver. `error` may be
 * NULL. */
int trouble_blame_gpus(const struct machine *machine, int refusal, struct gpulease_error *error);
