/* The part of CUDA that gpulease calls, declared here so that building needs no toolkit. */
#pragma once

#include "policy/gpu.h"

#define LIBCUDA "libcuda.so.1"

enum {
    CUDA_NOT_INITIALIZED = 3,
    CUDA_NO_DEVICE = 100,
    CUDA_INVALID_DEVICE = 101,
    CUDA_ABSENT = -1
};

struct libcuda {
    int (*init)(unsigned flags);
    int (*get_count)(int *count);
    int (*get)(int *device, int ordinal);
    int (*get_uuid)(unsigned char *uuid, int device);
    int (*get_context_state)(int device, unsigned *flags, int *active);
};

/* What CUDA shows one process. */
struct cuda_listing {
    int result, count;
    unsigned char uuids[MAX_GPUS][16];
    bool has_context[MAX_GPUS];
};

/* `flags` are added to dlopen's. */
bool libcuda_load(struct libcuda *cuda, int flags);
void libcuda_list(const struct libcuda *cuda, struct cuda_listing *listing);
