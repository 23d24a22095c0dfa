/* CMD {1} {2} ::: a b ::: c d, as one quoted command for each combination. The marks and separators
 * are GNU parallel's. */
#pragma once

#include "base/base.h"

#define MAX_AXES 16

struct grid {
    char **words; /* the command's, followed by a separator */
    int word_count, axis_count;
    struct axis {
        char **values;
        int count;
        bool is_linked; /* by :::+, so that it moves in step with the one before */
    } axes[MAX_AXES];
    bool has_mark;
    int64_t size; /* how many combinations; INT32_MAX for that or more */
};

bool grid_is_separator(const char *word);
bool grid_is_in(char *const *operands);

/* Returns 0, or an exit status having said why. */
int grid_parse(struct grid *grid, char **operands);

/* The last axis varies fastest. The caller frees the text, which is NULL if out of memory. */
char *grid_command(const struct grid *grid, int64_t index);
