/* Whether there are too many leases and waiters to read them all for the sake of one. */
#pragma once

#include "state/folder.h"

#define FEW_RECORDS 64

bool crowd_is_large(const struct folder *folder);
