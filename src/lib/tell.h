/* The library's few messages, which come from a thread of its own. */
#pragma once

#include "base/base.h"

/* Writes a line to stderr, unless that would block. It takes no lock of stdio. */
PRINTF_LIKE(1) void tell_program(const char *format, ...);
