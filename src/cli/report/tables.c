#include "cli/report/tables.h"

#include "cli/report/chart.h"
#include "cli/view/fields.h"
#include "cli/view/table.h"

#include <inttypes.h>

static const struct group {
    const char *key, *title, *singular;
    size_t rows; /* without --all */
} groups[] = {
    {"users", "USER", "user", 20},
    {"gpus", "GPU", "gpu", MAX_GPUS},
    {"labels", "LABEL", "label", 10},
};

static void add_name(struct table *table, const json_t *row)
{
    const char *name = field_text(row, "name");
    if (field_number(row, "index") != UNKNOWN)
        table_text(table, PLAIN, gpu_number_of(row).text);
    else if (*name)
        table_text(table, PLAIN, name);
    else
        table_text(table, FAINT, field_flag(row, "rest") ? "(the rest)" : "(none)");
}

static struct word hours_text(double hours)
{
    return word_of(hours < 10 ? "%.2f" : hours < 1000 ? "%.1f" : "%.0f", hours);
}

static void add_trouble(struct table *table, const json_t *row, const char *key)
{
    table_text(table, RED, field_number(row, key) ? field_number_text(row, key).text : "");
}

static void add_size(struct table *table, const json_t *row, const char *key)
{
    table_text(table, PLAIN,
               field_number(row, key) == UNKNOWN ? "" : field_size_text(row, key).text);
}

static void add_row(struct table *table, const json_t *row)
{
    double share_hours = field_real(row, "share_hours"),
           parked_hours = field_real(row, "parked_hours");
    add_name(table, row);
    table_text(table, PLAIN, hours_text(field_real(row, "gpu_hours")).text);
    table_text(table, PLAIN, share_hours > 0 ? hours_text(share_hours).text : "");
    table_text(table, PLAIN, parked_hours > 0 ? hours_text(parked_hours).text : "");
    table_text(table, PLAIN, field_number_text(row, "leases").text);
    add_trouble(table, row, "failures");
    table_text(table, PLAIN, span_text(field_number(row, "mean_wait_ms")).text);
    add_size(table, row, "peak_bytes");
    add_size(table, row, "vram_bytes");
    add_trouble(table, row, "overruns");
}

static void draw_group(const struct screen *screen, const json_t *report, const struct group *group,
                       bool all)
{
    const json_t *rows = json_object_get(report, group->key);
    size_t count = json_array_size(rows), shown = all ? count : MIN(count, group->rows);
    struct table table = {{{group->title, COLUMN_ELASTIC},
                           {"GPU-H", COLUMN_RIGHT},
                           {"SHARE-H", COLUMN_RIGHT},
                           {"PARKED-H", COLUMN_RIGHT},
                           {"LEASES", COLUMN_RIGHT},
                           {"FAILED", COLUMN_RIGHT},
                           {"WAIT", COLUMN_RIGHT},
                           {"PEAK", COLUMN_RIGHT},
                           {"--vram", COLUMN_RIGHT},
                           {"OVER", COLUMN_RIGHT}}};
    for (size_t i = 0; i < shown; i++)
        add_row(&table, json_array_get(rows, i));
    if (shown < count && field_flag(json_array_get(rows, count - 1), "rest"))
        add_row(&table, json_array_get(rows, --count));
    table_finish(&table, screen, "\n");
    if (shown < count)
        screen_wrap(screen, FAINT, word_of("and %zu more; --all lists them", count - shown).text, 0,
                    2);
}

static void draw_total(const struct screen *screen, const json_t *report)
{
    static const char *const counts[][2] = {{"running", "running"},
                                            {"failures", "failed"},
                                            {"lost", "of those lost"},
                                            {"cancelled", "cancelled"},
                                            {"nested", "nested"}};
    const json_t *total = json_object_get(report, "total");
    int64_t leases = field_number(total, "leases");
    char text[512];
    snprintf(text, sizeof text, "%s GPU-hours and %s share-hours since %s",
             hours_text(field_real(total, "gpu_hours")).text,
             hours_text(field_real(total, "share_hours")).text,
             date_text(field_number(report, "since_ms")).text);
    screen_wrap(screen, BOLD, text, 0, 2);
    snprintf(text, sizeof text, "%" PRId64 " lease%s", leases, plural(leases));
    for (int i = 0; i < LENGTH(counts); i++)
        if (field_number(total, counts[i][0]))
            text_append(text, sizeof text, ", %s %s", field_number_text(total, counts[i][0]).text,
                        counts[i][1]);
    screen_wrap(screen, PLAIN, text, 0, 2);
    snprintf(text, sizeof text, "Waits: median %s, 95%% within %s, longest %s",
             span_text(field_number(total, "median_wait_ms")).text,
             span_text(field_number(total, "p95_wait_ms")).text,
             span_text(field_number(total, "longest_wait_ms")).text);
    if (leases)
        screen_wrap(screen, PLAIN, text, 0, 2);
}

void report_draw(const struct screen *screen, const json_t *report, bool all)
{
    draw_total(screen, report);
    report_chart(screen, report, "gpus", "Whole GPUs leased");
    report_chart(screen, report, "shares", "Shares");
    for (int i = 0; i < LENGTH(groups); i++)
        draw_group(screen, report, &groups[i], all);
}

/* A spreadsheet would take text that begins with one of =+-@ for a formula, quoted or not. */
static void print_csv_text(const char *text)
{
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

static const char *const csv_keys[] = {
    "gpu_hours",       "share_hours", "leases",     "failures", "mean_wait_ms",
    "longest_wait_ms", "peak_bytes",  "vram_bytes", "overruns", "parked_hours"};

static void print_csv_row(const char *by, const json_t *row)
{
    printf("%s%s,", by, field_flag(row, "rest") ? "_rest" : "");
    print_csv_text(field_text(row, "name"));
    for (int i = 0; i < LENGTH(csv_keys); i++) {
        const json_t *value = json_object_get(row, csv_keys[i]);
        putchar(',');
        if (json_is_number(value))
            printf("%.*f", json_is_real(value) ? 6 : 0, json_number_value(value));
    }
    putchar('\n');
}

void report_print_csv(const json_t *report)
{
    fputs("by,name", stdout);
    for (int i = 0; i < LENGTH(csv_keys); i++)
        printf(",%s", csv_keys[i]);
    putchar('\n');
    print_csv_row("total", json_object_get(report, "total"));
    for (int i = 0; i < LENGTH(groups); i++)
        for_each_element(row, json_object_get(report, groups[i].key))
            print_csv_row(groups[i].singular, row);
}
