/* CMD {1} {2} ::: a b ::: c d, as one quoted command for each combination. */
#pragma once

#include "base/base.h"

#define GRID_SEPARATOR ":::"
#define MAX_AXES 16

struct grid {
    char **words; /* the command's, followed by a separator */
    int word_count, axis_count;
    struct axis {
        char **values;
        int count;
    } axes[MAX_AXES];
    int64_t size; /* how many combinations; INT32_MAX for that or more */
};

bool grid_is_in(char *const *operands);

/* Returns 0, or an exit status having said why. */
int grid_parse(struct grid *grid, char **operands);

/* The last axis varies fastest. The caller frees the text, which is NULL if out of memory. */
char *grid_command(const struct grid *grid, int64_t index);
