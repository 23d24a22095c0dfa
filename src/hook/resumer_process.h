/* A parked process cannot ask for its GPU itself: that takes a reading of the driver, and NVML
 * blocks in it just as CUDA does. So the resumer runs in a helper, the program of resumer_main.c.
 */
#pragma once

#include "state/usage_table.h"

/* Tries it out, so that no job is parked that could not be resumed. */
bool resumer_process_can_start(void);

/* Starts the helper, unless it is running. */
void resumer_process_keep(const struct folder *folder, const struct usage_table *table);

/* Lets it end. It also does when this process does. */
void resumer_process_dismiss(void);
