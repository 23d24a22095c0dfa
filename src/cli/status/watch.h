/* The live view. Each frame is composed in memory and written over the last, so nothing flickers.
 */
#pragma once

#include "base/base.h"

/* Redraws until it is told to stop. Returns the exit status. */
int status_watch(int64_t interval_ns, bool all, bool only_mine);
