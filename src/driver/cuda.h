/* Asking CUDA how it numbers the GPUs, which NVML cannot know. */
#pragma once

#include "policy/visible.h"

/* The GPUs that CUDA would show a new process, given CUDA_VISIBLE_DEVICES (NULL: unset) and this
 * process's CUDA_DEVICE_ORDER. Starts CUDA in a child, which takes a few hundred milliseconds.
 * An error gives the cause alone, and the caller adds the remedy. */
int cuda_ask_order(const struct machine *machine, const char *visible, int64_t timeout_ns,
                   struct order *order, struct gpulease_error *error);

/* Whether CUDA has started in this process. If so, and unless they are NULL: the GPUs that it
 * sees, and those on which it has a context. */
bool cuda_has_started(const struct machine *machine, struct order *order, gpuset *contexts);

/* For the hook, which runs inside cuInit: while set, this thread does not call CUDA, and reads NVML
 * itself. It may hold the loader's lock, for which another thread would wait in vain; and a driver
 * that hangs would hang it in cuInit anyway. */
void cuda_set_starting(bool starting);
bool cuda_is_starting(void);
