/* How to run a job: "KEY=VALUE" entries, each ended by a NUL, since they need not be UTF-8. */
#pragma once

#include "base/base.h"

struct spec {
    char *bytes;
    size_t size;
};

/* The first value for a key, or NULL. */
char *spec_value(const struct spec *spec, const char *key);

/* All its values, and then NULL. The caller frees the array alone. NULL if out of memory. */
char **spec_values(const struct spec *spec, const char *key);
