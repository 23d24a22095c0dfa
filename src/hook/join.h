/* Finding a lease that covers this process already, or that an ancestor will ask for. */
#pragma once

#include "hook/finding.h"

enum finding join_lease(void);
