/* Each check adds what it finds. A problem keeps gpulease from working or from keeping a promise,
 * and comes with its remedy; a note is only worth knowing. */
#pragma once

#include "base/json.h"
#include "lease/node.h"

enum level {
    LEVEL_OK,
    LEVEL_NOTE,
    LEVEL_PROBLEM
};

struct doctor {
    struct node node; /* its folder is never opened, and its reading is NULL if the driver fails */
    struct machine machine;
    const char *check; /* the name of the one at work */
    json_t *findings;
    int problems;
};

/* The remedy follows the cause, after a semicolon, as in every error message. */
PRINTF_LIKE(3) void doctor_finds(struct doctor *doctor, enum level level, const char *format, ...);
