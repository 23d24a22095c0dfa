/* Finding a lease that an ancestor has, or will ask for. */
#pragma once

#include "hook/finding.h"
#include "state/folder.h"

enum finding join_lease(const struct folder *folder);

/* Takes the descriptors of the nearest ancestor that offers any, so that its lease outlasts it. */
void join_ancestor(void);
