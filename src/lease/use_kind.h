/* What each process on a GPU is to gpulease. */
#pragma once

#include "base/base.h"

/* What one use in the reading is. */
struct attribution {
    enum use_kind {
        USE_LEASED,
        USE_IDLE,    /* a small context of a process that has released its lease, or asks for one */
        USE_IGNORED, /* a desktop's program, an idle MPS server, or a program in the settings */
        USE_STRAY,   /* a lease's process, on a GPU that is not that lease's */
        USE_RELEASED, /* a process that has released its lease and kept too much */
        USE_OUTSIDE,
        USE_ENDING,
    } kind;
    int lease;          /* its place among the held entries, or -1 */
    bool may_be_leased; /* it is outside or ending, but a lease's container would look the same */
};
