/* How to run a job: "KEY=VALUE" entries, each ended by a NUL, since they need not be UTF-8. */
#pragma once

#include "policy/request.h"

struct spec {
    char *bytes;
    size_t size;
};

static inline void spec_free(struct spec *spec)
{
    free(spec->bytes);
}

#define auto_spec __attribute__((cleanup(spec_free)))

/* The first value for a key, or NULL. */
char *spec_value(const struct spec *spec, const char *key);

/* All its values, and then NULL. The caller frees the array alone. NULL if out of memory. */
char **spec_values(const struct spec *spec, const char *key);

/* The request that its options make. Of several values for one, the last counts. */
int spec_read_request(const struct spec *spec, struct gpulease_request *request,
                      struct gpulease_error *error);
