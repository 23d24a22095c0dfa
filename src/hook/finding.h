/* What the search for a process's lease has come to. */
#pragma once

#include "base/base.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

enum finding {
    FOUND_NOTHING,
    FOUND_LEASE,      /* and the environment now names it */
    FOUND_LATE_LEASE, /* the same, but the program has started without knowing its GPUs */
    FOUND_HOLDER,     /* the program holds a lease through acquire(), and picks its GPUs itself */
    FOUND_INTERRUPTED /* a signal handler ended the wait, and the reason has been given */
};

/* Without a GPU most programs fall back on the CPU, and report success days later. */
static inline _Noreturn void end_program(int status)
{
    _exit(status);
}
