/* The hook does not queue from within the program once CUDA has started. That takes a reading of
 * the driver, and NVML blocks in a process that is parked, or inside an allocation. So it asks for
 * a GPU or for more memory through a helper process, the program of helper_main.c. */
#pragma once

#include "state/usage_table.h"

/* Tries it out, so that no job is parked that could not be resumed. */
bool helper_can_start(void);

/* Starts a helper as the job's resumer, unless there is one. */
void helper_keep_resumer(const struct folder *folder, const struct usage_table *table);

/* Lets that end. It also does when this process does. */
void helper_dismiss_resumer(void);

/* As growth_obtain. */
bool helper_grow(const struct folder *folder, const struct usage_table *table, int64_t bytes);
