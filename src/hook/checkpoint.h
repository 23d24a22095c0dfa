/* The driver's calls that move this process's GPU state to host memory, and back. They return
 * CUDA's error codes. */
#pragma once

#include "base/base.h"

enum {
    CUDA_NOT_READY = 600, /* the work on the GPU did not end in time */
    CUDA_NOT_SUPPORTED = 801
};

/* Whether the driver has them. Call it first. */
bool checkpoint_load(void);

/* Waits for the work on the GPU, and makes later CUDA calls block. */
int checkpoint_lock(int64_t timeout_ns);
int checkpoint_save(void);
int checkpoint_restore(void); /* waits for as long as the GPU has too little memory */
int checkpoint_unlock(void);
