/* Changes to an environment. */
#pragma once

#include "base/base.h"

struct variables {
    int count;
    bool failed;     /* out of memory */
    char *items[32]; /* "NAME=value", or "NAME" to remove it */
};

#define auto_variables __attribute__((cleanup(variables_free)))

/* Adds an item, in place of any of the same name. */
PRINTF_LIKE(2) void variables_put(struct variables *variables, const char *format, ...);
void variables_set(struct variables *variables, const char *name,
                   const char *value); /* NULL removes */
void variables_add_all(struct variables *variables, const struct variables *more); /* may be NULL */
void variables_free(struct variables *variables);

/* Changes this process's environment. Returns false if out of memory. */
bool variables_apply(const struct variables *variables);

/* This process's environment with the changes, for exec. The caller frees the array alone. */
char **variables_merge(const struct variables *variables);
