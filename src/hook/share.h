/* `auto`: the process takes a lease of its own, as if it had called gpulease_use. */
#pragma once

#include "hook/finding.h"

/* Waits for the lease that AUTO_VARIABLE describes, and offers it to descendants. */
enum finding take_share(const char *options);
