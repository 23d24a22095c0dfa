/* While the driver restores a parked process, a call that fails for want of GPU memory would lose
 * the process for good. So such a call is repeated until there is room. */
#pragma once

#include "hook/rm_calls.h"

void restoring_set(bool is_on);
bool restoring_is_on(void);

/* The size of the driver's own question about free memory, which this has to ask too.
 */
void restoring_note_info_size(uint32_t size);

struct parameters {
    void *start;
    size_t size;
};

/* Makes a call that takes so many bytes of GPU memory, or 0 if that is not known. */
int restoring_call(const struct call *call, void *argument, const uint32_t *status,
                   struct parameters parameters, int64_t bytes);
