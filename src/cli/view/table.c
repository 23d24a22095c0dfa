#include "cli/view/table.h"

#include <stdarg.h>

#define GAP 2
#define NARROWEST_ELASTIC 6

struct cell {
    char *text;
    enum style style;
    int width;
};

struct layout {
    int count;
    int widths[MAX_COLUMNS]; /* 0 for a column that is left out */
};

void table_add(struct table *table, enum style style, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    table->has_failed = table->has_failed ||
                        !grow(&table->cells, table->cell_count, sizeof *table->cells) ||
                        vasprintf(&text, format, arguments) < 0;
    va_end(arguments);
    if (!table->has_failed)
        table->cells[table->cell_count++] = (struct cell){text, style, screen_width(text)};
}

static struct layout lay_out(const struct table *table, int room)
{
    const struct column *columns = table->columns;
    struct layout layout = {0};
    int *widths = layout.widths, excess = -GAP - room;
    while (columns[layout.count].title)
        layout.count++;
    for (int c = 0; c < layout.count; c++) {
        for (int i = c; i < table->cell_count; i += layout.count)
            widths[c] = MAX(widths[c], table->cells[i].width);
        if ((widths[c] || table->shows_empty) && columns[c].kind != COLUMN_NOTE) {
            widths[c] = MAX(widths[c], screen_width(columns[c].title));
            excess += widths[c] + GAP;
        }
    }
    for (; excess > 0; excess--) {
        int widest = -1;
        for (int c = 0; c < layout.count; c++)
            if (columns[c].kind == COLUMN_ELASTIC && (widest < 0 || widths[c] > widths[widest]))
                widest = c;
        if (widest < 0 || widths[widest] <= NARROWEST_ELASTIC)
            break;
        widths[widest]--;
    }
    return layout;
}

static void print_row(const struct table *table, const struct layout *layout,
                      const struct cell *cells, const struct screen *screen)
{
    /* The cursor, the start of this column, and that of the one after the last text. */
    int at = 0, start = 0, vacant = 0;
    for (int c = 0; c < layout->count; c++) {
        const struct cell *cell = &cells[c];
        int width = layout->widths[c], kind = table->columns[c].kind;
        if (width && cell->width && kind == COLUMN_NOTE) {
            int indent = layout->widths[0] + GAP;
            if (start + cell->width > screen->columns)
                start = MAX(vacant, indent);
            if (start + cell->width <= screen->columns || start == indent)
                fprintf(screen->out, "%*s", start - at, "");
            else
                fprintf(screen->out, "\n%*s", start = indent, "");
            screen_wrap(screen, cell->style, cell->text, start, indent);
            return;
        }
        if (width && cell->width) {
            int from = start + (kind == COLUMN_RIGHT ? width - cell->width : 0);
            fprintf(screen->out, "%*s", from - at, "");
            at = from + screen_cut(screen, cell->style, cell->text, width);
            vacant = start + width + GAP;
        }
        start += width ? width + GAP : 0;
    }
    fputc('\n', screen->out);
}

void table_finish(struct table *table, const struct screen *screen, const char *before)
{
    struct layout layout = lay_out(table, screen->columns);
    struct cell titles[MAX_COLUMNS];
    for (int c = 0; c < layout.count; c++) {
        const char *title = table->columns[c].title;
        titles[c] = (struct cell){(char *)title, BOLD, screen_width(title)};
    }
    if (table->cell_count || table->shows_empty) {
        fputs(before, screen->out);
        print_row(table, &layout, titles, screen);
    }
    for (int i = 0; layout.count && i + layout.count <= table->cell_count; i += layout.count)
        print_row(table, &layout, table->cells + i, screen);
    if (table->has_failed)
        fputs("(out of memory: rows are missing)\n", screen->out);
    for (int i = 0; i < table->cell_count; i++)
        free(table->cells[i].text);
    free(table->cells);
}
