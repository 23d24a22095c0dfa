/* What each process on a GPU is to gpulease. */
#pragma once

#include "base/base.h"

/* What a process that has released its lease may keep without making the GPU busy. */
#define IDLE_CONTEXT_BYTES GIB

/* What one use in the reading is. */
struct attribution {
    enum use_kind {
        USE_LEASED,
        USE_IDLE,    /* a small context of a process that has released its lease, or asks for one */
        USE_IGNORED, /* a display server, an idle MPS server, or a program in the settings */
        USE_STRAY,   /* a lease's process, on a GPU that is not that lease's */
        USE_RELEASED, /* a process that has released its lease and kept too much */
        USE_OUTSIDE,
        USE_ENDING,
    } kind;
    int lease; /* its place among the held entries, or -1 */
};
