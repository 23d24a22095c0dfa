/* Which of its lease's GPUs a process gets, whatever it has made of CUDA_VISIBLE_DEVICES. */
#pragma once

#include "policy/gpu.h"

/* Two comma-separated lists, in step. */
struct lease_gpus {
    const char *uuids;
    const char *numbers; /* by which the job knows them; the same as uuids if it has no numbers */
};

struct confinement {
    char uuids[UUID_LIST_SIZE];   /* for CUDA */
    char numbers[UUID_LIST_SIZE]; /* for the program itself */
    bool is_redirected;           /* it asked for other GPUs, or for all that the machine has */
};

/* `value` is NULL if the variable is unset. A process that names GPUs of the lease gets those. For
 * each other entry it gets one more, as far as they go. An empty or negative value gives none.
 * If `counts_within`, the number N stands for the lease's Nth GPU. */
void confine(const char *value, struct lease_gpus lease, bool counts_within,
             struct confinement *result);
