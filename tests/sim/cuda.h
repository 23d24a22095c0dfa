/* The CUDA driver's error codes, and what libcuda shares with the MPS daemon. */
#pragma once

#include "machine.h"

#include <sys/un.h>

enum {
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_INITIALIZED = 3,
    CUDA_DEVICE_UNAVAILABLE = 46,
    CUDA_NO_DEVICE = 100,
    CUDA_INVALID_DEVICE = 101,
    CUDA_INVALID_CONTEXT = 201,
    CUDA_OPERATING_SYSTEM = 304,
    CUDA_ILLEGAL_STATE = 401,
    CUDA_NOT_READY = 600,
    CUDA_NOT_SUPPORTED = 801,
    CUDA_MPS_CONNECTION_FAILED = 805,
    CUDA_UNKNOWN = 999,
};

/* Device numbers, by CUDA ordinal. */
struct devices {
    int count;
    int at[MAX_DEVICES];
};

/* cuda.c */

struct process_state {
    bool has_started, under_mps, has_managed, has_imported;
    long long busy_until_ns; /* a kernel runs until then */
    long long bytes;         /* on all its GPUs */
};

struct process_state cuda_describe(void);
/* Takes the mutex that allocations hold, unless the time comes first. */
bool cuda_exclude(long long deadline_ns);
void cuda_admit(void);
/* Frees all GPU memory; and allocates it again, returning false if there is too little. */
void cuda_evict(void);
bool cuda_reload(void);

/* checkpoint.c */

/* Every call passes this, and blocks here while the process is locked. */
void checkpoint_pass_gate(void);

/* visible.c */

/* The GPUs that this process may open, in CUDA_DEVICE_ORDER. */
void visible_enumerate(const struct machine *machine, struct devices *all);
/* Those of `all` that CUDA_VISIBLE_DEVICES names. Returns a CUDA error code. */
int visible_select(const struct machine *machine, const struct devices *all, struct devices *seen);
/* The device that an index into `all` or a UUID prefix names, or -1. */
int visible_find(const struct machine *machine, const struct devices *all, const char *entry);

/* mps_client.c */

/* The daemon answers this command with a `struct devices`, which is empty if it refuses. */
#define MPS_JOIN "join"

/* The control socket in the pipe folder. False if its name is too long. */
bool mps_address(struct sockaddr_un *address);
/* Sends a command and reads the answer. Returns its length, or -1 if no daemon answers. */
long mps_ask(const char *command, void *answer, size_t size);
/* What CUDA_MPS_PINNED_DEVICE_MEM_LIMIT allows on a device, or -1 for no limit. */
long long mps_limit_bytes(const struct machine *machine, const struct devices *seen, int device);
