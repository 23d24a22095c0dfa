/* What the search for a process's lease has come to. */
#pragma once

#include "base/base.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

/* Ends every message of failure. */
#define NO_GPU "this program gets no GPU"

enum finding {
    FOUND_NOTHING,
    FOUND_LEASE, /* and the environment now shows its GPUs */
    FOUND_NO_GPU /* and the reason has been given */
};
