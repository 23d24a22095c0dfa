#include "cli/status/recent.h"

#include "cli/view/fields.h"
#include "cli/view/table.h"
#include "detach/store_list.h"
#include "state/history_reader.h"

#include <inttypes.h>

#define RECENT_ROWS 3
#define DETACHED_ROWS 5
#define RECENT_MS (DAY / MILLISECOND)
#define TAIL_BYTES 16384

/* The last few lines seen, in a ring. */
struct tail {
    int64_t since_ms;
    int count;
    struct history_line lines[RECENT_ROWS];
};

static void remember(const struct history_line *line, void *context)
{
    struct tail *tail = context;
    if (line->uid == geteuid() && line->last_seen_ms >= tail->since_ms)
        tail->lines[tail->count++ % RECENT_ROWS] = *line;
}

static struct word result_text(const struct history_line *line)
{
    static const char *const words[] = {[OUTCOME_RELEASED] = "released",
                                        [OUTCOME_TIMED_OUT] = "ran out of time",
                                        [OUTCOME_CANCELLED] = "cancelled",
                                        [OUTCOME_LOST] = "lost"};
    if (line->outcome == OUTCOME_SIGNALLED)
        return word_of("killed by signal %" PRId64, line->status);
    if (line->outcome == OUTCOME_EXITED)
        return line->status ? word_of("failed with %" PRId64, line->status) : word_of("succeeded");
    return word_of("%s", words[line->outcome]);
}

static void add_ended(struct table *table, const struct history_line *line, int64_t now_ms)
{
    table_text(table, PLAIN, id_text(line->id).text);
    table_text(table, history_line_failed(line) ? RED : GREEN, result_text(line).text);
    table_text(table, PLAIN, span_text(line->last_seen_ms - line->started_ms).text);
    table_text(table, PLAIN, span_text(MAX(now_ms - line->last_seen_ms, 0)).text);
    table_text(table, PLAIN, line->label);
}

static bool is_in_tail(const struct tail *tail, const char *id)
{
    for (int i = 0; i < MIN(tail->count, RECENT_ROWS); i++)
        if (tail->lines[i].id == id_parse(id))
            return true;
    return false;
}

/* Whether a detached job is worth a row, and has none in the other tables. */
static bool needs_row(const json_t *job, const json_t *status, const struct tail *tail)
{
    const char *id = field_text(job, "id"), *state = field_text(job, "state");
    if (text_lists("pending,queued,running,elsewhere", state))
        return !find_element(json_object_get(status, "leases"), "id", id) &&
               !find_element(json_object_get(status, "queue"), "id", id);
    return strcmp(state, "interrupted") == 0 ||
           (field_number(job, "submitted_ms") >= tail->since_ms && !is_in_tail(tail, id));
}

static void add_detached(struct table *table, const json_t *job, int64_t now_ms)
{
    const char *state = field_text(job, "state");
    enum style style = text_lists("interrupted,failed,skipped", state) ? RED : PLAIN;
    table_text(table, PLAIN, field_text(job, "id"));
    if (strcmp(state, "failed") == 0)
        table_add(table, RED, "failed with %s", field_number_text(job, "status").text);
    else
        table_text(table, strcmp(state, "succeeded") == 0 ? GREEN : style, state);
    table_text(table, PLAIN, "");
    table_text(table, PLAIN, span_text(MAX(now_ms - field_number(job, "submitted_ms"), 0)).text);
    table_text(table, PLAIN, field_text(job, "label"));
}

static void draw_interrupted(const struct screen *screen, const json_t *jobs)
{
    char text[128];
    int count = 0;
    for_each_element(job, jobs)
        count += field_is(job, "state", "interrupted");
    snprintf(text, sizeof text,
             "%d of your jobs %s interrupted; `gpulease requeue` queues %s again", count,
             count == 1 ? "was" : "were", count == 1 ? "it" : "them");
    if (count)
        screen_wrap(screen, RED, text, 0, 2);
}

void status_draw_recent(const struct screen *screen, const json_t *status)
{
    int64_t now_ms = field_number(status, "now_ms");
    struct tail tail = {.since_ms = now_ms - RECENT_MS};
    auto_folder struct folder folder = FOLDER_CLOSED;
    if (folder_open(&folder, NULL) == 0)
        history_read_own_tail(&(struct history_reader){remember, &tail}, &folder, TAIL_BYTES);
    struct table table = {{{"YOURS"},
                           {"RESULT"},
                           {"RAN", COLUMN_RIGHT},
                           {"AGO", COLUMN_RIGHT},
                           {"LABEL", COLUMN_ELASTIC}}};
    auto_json json_t *jobs = store_describe_recent(RECENT_ROWS);
    int rows = 0;
    for_each_element(job, jobs)
        if (needs_row(job, status, &tail) && rows++ < DETACHED_ROWS)
            add_detached(&table, job, now_ms);
    for (int i = tail.count - 1; i >= MAX(tail.count - RECENT_ROWS, 0); i--) {
        const struct history_line *line = &tail.lines[i % RECENT_ROWS];
        if (!field_is(find_element(jobs, "id", id_text(line->id).text), "state", "interrupted"))
            add_ended(&table, line, now_ms);
    }
    table_finish(&table, screen, "\n");
    draw_interrupted(screen, jobs);
}
