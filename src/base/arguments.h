/* Building and rewriting a command's arguments. */
#pragma once

#include "base/base.h"

/* Starts as all zeros. */
struct arguments {
    int count;
    bool failed;  /* out of memory */
    char **items; /* ends with NULL */
};

#define auto_arguments __attribute__((cleanup(arguments_free)))

PRINTF_LIKE(2) void arguments_add(struct arguments *arguments, const char *format, ...);
void arguments_free(struct arguments *arguments);

/* A copy of argv, in one block for free(), with each marks[2 * i] replaced by marks[2 * i + 1]
 * wherever it occurs. `marks` ends with NULL. Returns NULL if out of memory. */
char **arguments_expand(char *const *argv, const char *const *marks);
