/* Threads that help one other thread to copy. They last only for a parking or a resuming, and they
 * spin, since waking a thread takes longer than its part of a copy. */
#pragma once

#include "base/base.h"

void copiers_start(void);
void copiers_stop(void);

/* As memcpy. Any thread may call it at any time. */
void *copiers_copy(void *to, const void *from, size_t size);

/* Has them fault in these pages, from the first on, whenever they have nothing to copy. Returns
 * once they have left the earlier range. */
void copiers_fault_in(char *start, size_t size);
