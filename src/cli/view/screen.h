/* Where text for people goes: its size, its colours and its characters. */
#pragma once

#include "base/text.h"

#define UNBOUNDED 100000 /* columns or rows of what is not a terminal */

enum style {
    PLAIN,
    BOLD,
    FAINT,
    RED,
    GREEN,
    YELLOW,
    BLUE,
    CYAN
};

struct screen {
    FILE *out;
    int columns, rows;
    bool has_colour, has_unicode;
};

/* Standard output as it is now. COLUMNS overrides its width, and NO_COLOR is honoured. */
struct screen screen_of_stdout(void);

PRINTF_LIKE(3)
void screen_print(const struct screen *screen, enum style style, const char *format, ...);

/* The rest take text that has been cleaned, and count display columns. */

int screen_width(const char *text);

/* Prints at most `width` columns, marking any cut. Returns how many it printed. */
int screen_cut(const struct screen *screen, enum style style, const char *text, int width);

/* Prints from column `at` and ends the line, breaking it at spaces and going on at `indent`. */
void screen_wrap(const struct screen *screen, enum style style, const char *text, int at,
                 int indent);

/* A bar of up to 20 columns: what is used of `whole`, then what more is promised. */
struct word screen_bar(const struct screen *screen, int width, int64_t used, int64_t promised,
                       int64_t whole);
