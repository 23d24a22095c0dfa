#include "cli/report/chart.h"

#include "cli/report/summary.h"
#include "cli/view/fields.h"

#define CHART_ROWS 5
#define AXIS_WIDTH 7

/* A row has eight levels. Whatever is not 0 shows. */
static const char *mark(const struct screen *screen, double part_of_top, int row)
{
    static const char *const marks[][9] = {{" ", ".", ".", ".", ":", ":", ":", ":", "#"},
                                           {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    int level = MAX((int)(part_of_top * CHART_ROWS * 8 + 0.5), part_of_top > 0);
    return marks[screen->has_unicode][MIN(MAX(level - 8 * row, 0), 8)];
}

/* Joins steps until they fit the screen. Returns how many are left. */
static int read_steps(const json_t *timeline, const char *key, int room, double *values)
{
    int joined = 1;
    while (CHART_STEPS / joined > room || CHART_STEPS % joined)
        joined++;
    for (int step = 0; step < CHART_STEPS; step++)
        values[step / joined] += field_real(json_array_get(timeline, (size_t)step), key) / joined;
    return CHART_STEPS / joined;
}

void report_chart(const struct screen *screen, const json_t *report, const char *key,
                  const char *title)
{
    double values[CHART_STEPS] = {0}, top = 0;
    int count = read_steps(json_object_get(report, "timeline"), key,
                           screen->columns - AXIS_WIDTH - 2, values);
    for (int i = 0; i < count; i++)
        top = MAX(top, values[i]);
    if (top <= 0)
        return;
    /* The scale ends at a whole number. */
    top = (double)MAX((int64_t)(top + 0.999), 1);
    int64_t since_ms = field_number(report, "since_ms"),
            until_ms = field_number(report, "until_ms");
    fputc('\n', screen->out);
    screen_print(screen, BOLD, "%s", title);
    screen_print(screen, FAINT, ", mean of each %s",
                 duration_text((until_ms - since_ms) / count * MILLISECOND).text);
    for (int row = CHART_ROWS - 1; row >= 0; row--) {
        char bars[3 * CHART_STEPS + 1] = "";
        for (int i = 0; i < count; i++)
            text_append(bars, sizeof bars, "%s", mark(screen, values[i] / top, row));
        struct word scale =
            row == CHART_ROWS - 1 ? word_of("%.0f", top) : word_of("%s", row ? "" : "0");
        fputc('\n', screen->out);
        screen_print(screen, FAINT, "%*s %s", AXIS_WIDTH, scale.text,
                     screen->has_unicode ? "│" : "|");
        screen_print(screen, BLUE, "%s", bars);
    }
    struct word start = date_text(since_ms);
    fprintf(screen->out, "\n%*s", AXIS_WIDTH + 2, "");
    screen_print(screen, FAINT, "%s %*s", start.text, MAX(count - screen_width(start.text) - 1, 0),
                 "now");
    fputc('\n', screen->out);
}
