/* The machine's live state: who has a context on which device, and with how much memory. */
#pragma once

#include "machine.h"

enum {
    MAX_CONTEXTS = 4096
};

struct process {
    int pid, lists;
    long long bytes; /* -1: unknown */
    int local_pid;   /* in the caller's PID namespace; 0 if it is outside that */
};

struct context;

/* Calls `visit` for each process on a device, the description's fake ones included. */
void contexts_visit(const struct machine *machine, int device,
                    void (*visit)(const struct process *process, void *data), void *data);
long long contexts_free_bytes(const struct machine *machine, int device);

/* These return a CUDA error code. Only one thread of a process may be in them at a time. */
int context_open(const struct machine *machine, int device, int lists, long long bytes,
                 struct context **opened);
int context_grow(const struct machine *machine, struct context *context, long long bytes);
void context_close(struct context *context);
