/* cmocka, with the headers that it needs first, and checks that name the row of a table. */
#pragma once

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#undef fail /* cmocka has one too */
#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

#define check_row(row, condition)                            \
    do {                                                     \
        if (!(condition))                                    \
            fail_msg("'%s': not true: %s", row, #condition); \
    } while (0)

static inline void check_text(const char *row, const char *text, const char *expected)
{
    if (strcmp(text, expected) != 0)
        fail_msg("'%s': got '%s', not '%s'", row, text, expected);
}

/* The call failed with this code, and its message has these words. */
static inline void check_refused(const char *row, int result, int code,
                                 const struct gpulease_error *error, const char *words)
{
    if (result != code || error->code != code || !strstr(error->message, words))
        fail_msg("'%s': got %d '%s', not %d with '%s'", row, result, result ? error->message : "",
                 code, words);
}

/* Input, and the text that it should give. */
struct pair {
    const char *input, *expected;
};

struct numbered {
    const char *text;
    int64_t number;
};

#define for_each_row(row, table) \
    for (__typeof__(*(table)) *row = (table); row < (table) + LENGTH(table); row++) // NOLINT
