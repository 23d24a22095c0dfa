/* Bounded strings. */
#pragma once

#include "base/base.h"

/* Copies text that anyone may have written. The result is valid UTF-8 with no control or
 * direction characters: those, and stray bytes, become \xNN. Cleaning twice changes nothing. */
void text_clean(char *to, size_t size, const char *from);

/* Copies, cutting the text short if it must. */
void text_copy(char *to, size_t size, const char *from);

/* Appends to the string in `to`, cutting the text short if it must. */
PRINTF_LIKE(3) void text_append(char *to, size_t size, const char *format, ...);

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);

bool text_starts_with(const char *text, const char *prefix);

/* Whether a comma-separated list holds the word. The list may be NULL. */
bool text_lists(const char *list, const char *word);

/* How many entries a comma-separated list has. */
int text_count_listed(const char *list);

/* A short string that is returned by value, as in printf("%s", size_text(bytes).text). */
struct word {
    char text[64];
};

PRINTF_LIKE(1) struct word word_of(const char *format, ...);

static inline const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}
