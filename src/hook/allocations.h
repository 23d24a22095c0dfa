/* Counting and limiting GPU memory.
 *
 * Every allocation of GPU memory, whichever CUDA call or framework it comes from, reaches the
 * kernel as one ioctl. So that is the only call that the hook needs to see. */
#pragma once

#include "hook/rm_calls.h"

/* Returns false, having changed nothing, if the driver is not one whose calls are known. */
bool allocations_watch(void);

/* Stands in for ioctl, which is `kernel`. */
int allocations_handle(ioctl_function *kernel, int fd, unsigned long request, void *argument);
