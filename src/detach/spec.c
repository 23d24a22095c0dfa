#include "detach/spec.h"

#include "base/units.h"

#include <argz.h>

/* The value of the next entry for `key` after the one that `value` is in. */
static char *next_value(const struct spec *spec, const char *key, char *value)
{
    size_t length = strlen(key);
    while ((value = argz_next(spec->bytes, spec->size, value)))
        if (strncmp(value, key, length) == 0 && value[length] == '=')
            return value + length + 1;
    return NULL;
}

char *spec_value(const struct spec *spec, const char *key)
{
    return next_value(spec, key, NULL);
}

char **spec_values(const struct spec *spec, const char *key)
{
    char **values = calloc(argz_count(spec->bytes, spec->size) + 1, sizeof *values);
    for (size_t i = 0; values && (values[i] = next_value(spec, key, i ? values[i - 1] : NULL));)
        i++;
    return values;
}

int spec_read_request(const struct spec *spec, struct gpulease_request *request,
                      struct gpulease_error *error)
{
    request_init(request);
    for (const struct request_option *known = request_options; known->name; known++) {
        struct word key = word_of("--%s", known->name);
        for (char *value = NULL; (value = next_value(spec, key.text, value));) {
            int result = request_set(request, known->name, key.text, value, error);
            if (result < 0)
                return result;
        }
    }
    for (char *hold = NULL; (hold = next_value(spec, "--in", hold));)
        request->parent = id_parse(hold);
    return 0;
}
