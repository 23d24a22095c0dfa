/* Tables that fit the screen. Cells are added left to right, and row after row. */
#pragma once

#include "cli/view/screen.h"

#define MAX_COLUMNS 12

struct column {
    const char *title;
    enum {
        COLUMN_LEFT,
        COLUMN_RIGHT,
        COLUMN_ELASTIC, /* cut short if the table is too wide */
        COLUMN_NOTE,    /* last, and never cut: it goes under its row if there is no room beside */
    } kind;
};

struct table {
    struct column columns[MAX_COLUMNS + 1]; /* ends with a NULL title */
    bool shows_empty; /* its titles are printed even with nothing below them */
    struct cell *cells;
    int cell_count;
    bool has_failed;
};

/* The text must have been cleaned. */
PRINTF_LIKE(3) void table_add(struct table *table, enum style style, const char *format, ...);

static inline void table_text(struct table *table, enum style style, const char *text)
{
    table_add(table, style, "%s", text);
}

/* Prints `before` and the table unless it has no rows, and frees the cells. A column with nothing
 * in it is left out. */
void table_finish(struct table *table, const struct screen *screen, const char *before);
