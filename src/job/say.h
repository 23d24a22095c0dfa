/* gpulease's own messages and exit statuses. */
#pragma once

#include "base/base.h"

enum {
    EXIT_NO_GPU = 75,
    EXIT_TIMED_OUT = 124,
    EXIT_TROUBLE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

void say_be_quiet(bool quiet);

/* Each prints one cleaned line on stderr. say() is what -q silences. */
PRINTF_LIKE(1) void say(const char *format, ...);
PRINTF_LIKE(1) int complain(const char *format, ...); /* returns EXIT_TROUBLE */

/* Prints the error, and returns the exit status for it. */
int complain_of(const struct gpulease_error *error);
