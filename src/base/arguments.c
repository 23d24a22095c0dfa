#include "base/arguments.h"

#include "base/text.h"

#include <stdarg.h>

void arguments_add(struct arguments *arguments, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char **items = reallocarray(arguments->items, (size_t)arguments->count + 2, sizeof *items);
    arguments->items = items ? items : arguments->items;
    if (items && vasprintf(&items[arguments->count], format, values) >= 0)
        items[++arguments->count] = NULL;
    else
        arguments->failed = true;
    va_end(values);
}

void arguments_free(struct arguments *arguments)
{
    while (arguments->count)
        free(arguments->items[--arguments->count]);
    free(arguments->items);
}

/* Returns the length of the expanded text. `to` may be NULL. */
static size_t expand(char *to, const char *text, const char *const *marks)
{
    size_t length = 0;
    while (*text) {
        const char *const *mark = marks;
        while (*mark && !(**mark == *text && text_starts_with(text, *mark)))
            mark += 2;
        size_t size = *mark ? strlen(mark[1]) : 1;
        if (to)
            memcpy(to + length, *mark ? mark[1] : text, size);
        length += size;
        text += *mark ? strlen(*mark) : 1;
    }
    return length;
}

char **arguments_expand(char *const *argv, const char *const *marks)
{
    size_t count = 0, size = 0;
    for (; argv[count]; count++)
        size += expand(NULL, argv[count], marks) + 1;
    char **copy = calloc(1, (count + 1) * sizeof *copy + size);
    char *next = copy ? (char *)(copy + count + 1) : NULL;
    for (size_t i = 0; copy && i < count; i++) {
        copy[i] = next;
        next += expand(next, argv[i], marks) + 1;
    }
    return copy;
}
