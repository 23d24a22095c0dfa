#include "os/variables.h"

#include <stdarg.h>

static int find(const struct variables *variables, const char *item)
{
    size_t length = strcspn(item, "=");
    for (int i = 0; i < variables->count; i++) {
        const char *other = variables->items[i];
        if (*other == *item && strncmp(other, item, length) == 0 &&
            (other[length] == '=' || !other[length]))
            return i;
    }
    return -1;
}

void variables_put(struct variables *variables, const char *format, ...)
{
    char *item;
    va_list arguments;
    va_start(arguments, format);
    bool made =
        variables->count < LENGTH(variables->items) && vasprintf(&item, format, arguments) >= 0;
    va_end(arguments);
    variables->failed |= !made;
    if (!made)
        return;
    int at = find(variables, item);
    if (at < 0)
        at = variables->count++;
    else
        free(variables->items[at]);
    variables->items[at] = item;
}

void variables_free(struct variables *variables)
{
    while (variables->count)
        free(variables->items[--variables->count]);
}

/* Another thread may be in getenv, and setenv could free the array under it. So the environment is
 * replaced whole, and each old one is kept. */
bool variables_apply(const struct variables *variables)
{
    static struct generation {
        struct generation *older;
        struct variables strings;
        char **array;
    } * newest;
    if (!variables->count)
        return !variables->failed;
    struct generation *next = calloc(1, sizeof *next);
    if (!next)
        return false;
    variables_add_all(&next->strings, variables);
    next->array = variables_merge(&next->strings);
    next->older = __atomic_exchange_n(&newest, next, __ATOMIC_RELAXED);
    if (next->array)
        __atomic_store_n(&environ, next->array, __ATOMIC_RELEASE);
    return next->array;
}

char **variables_merge(const struct variables *variables)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    errno = ENOMEM;
    char **merged =
        variables->failed ? NULL : calloc(count + (size_t)variables->count + 1, sizeof *merged);
    if (!merged)
        return NULL;
    char **next = merged;
    for (size_t i = 0; i < count; i++)
        if (find(variables, environ[i]) < 0)
            *next++ = environ[i];
    for (int i = 0; i < variables->count; i++)
        if (strchr(variables->items[i], '='))
            *next++ = variables->items[i];
    return merged;
}

void variables_set(struct variables *variables, const char *name, const char *value)
{
    variables_put(variables, "%s%s%s", name, value ? "=" : "", value ? value : "");
}

void variables_add_all(struct variables *variables, const struct variables *more)
{
    for (int i = 0; more && i < more->count; i++)
        variables_put(variables, "%s", more->items[i]);
    variables->failed |= more && more->failed;
}
