/* The options that `each` and `rank` have in common. */
#pragma once

#include "base/base.h"

#define SHOW_ALL_OPTION                                                                       \
    {                                                                                         \
        "show-all", 0, NULL, "let each see all the job's GPUs; its own are GPULEASE_ORDINALS" \
    }
#define NO_BIND_OPTION                                                         \
    {                                                                          \
        "no-bind", 0, NULL, "take no account of which CPUs are near which GPU" \
    }
