#include "cli/status/tables.h"

#include "cli/view/fields.h"
#include "cli/view/table.h"
#include "lease/describe.h"
#include "lease/status.h"

/* How many rows a list has without --all. Rows that call for attention may double that. */
#define PROCESS_ROWS 8
#define WAITER_ROWS 6
_Static_assert(2 * WAITER_ROWS < BRIEF_BEHIND, "a waiter that is shown must be described in full");

#define SHORTEST_IDLE_MS 1000
#define REMARKS_SIZE 512

struct page {
    const struct screen *screen;
    const json_t *gpus, *leases, *queue;
    struct machine machine;
    int64_t now_ms;
    uid_t uid; /* who asks */
    int most_rows;
    bool only_mine;
};

/* A list that may be cut short. */
struct excerpt {
    const char *noun;
    int rows, shown, left_out;
    json_t *users; /* how many of each user's rows were left out */
};

static bool is_mine(const struct page *page, const json_t *entry)
{
    return field_number(entry, "uid") == page->uid;
}

static const char *user_of(const json_t *entry)
{
    return *field_text(entry, "user") ? field_text(entry, "user") : "?";
}

static bool excerpt_takes(struct excerpt *excerpt, const struct page *page, const json_t *entry,
                          bool matters)
{
    if (page->only_mine && !is_mine(page, entry))
        return false;
    if (page->most_rows == ALL_ROWS ||
        excerpt->shown < MIN(excerpt->rows, page->most_rows) * (1 + matters)) {
        excerpt->shown++;
        return true;
    }
    if (!excerpt->left_out++)
        excerpt->users = json_object();
    count_in(excerpt->users, user_of(entry), 1);
    return false;
}

static void excerpt_finish(struct excerpt *excerpt, const struct page *page, struct table *table)
{
    char text[REMARKS_SIZE] = "";
    const char *user;
    json_t *count;
    bool has_rows = table->cell_count;
    table_finish(table, page->screen, "\n");
    if (!excerpt->left_out)
        return;
    int named = 0;
    if (has_rows)
        text_append(text, sizeof text, "and %d more (", excerpt->left_out);
    else
        text_append(text, sizeof text, "%d %s%s (", excerpt->left_out, excerpt->noun,
                    plural(excerpt->left_out));
    json_object_foreach(excerpt->users, user, count)
        if (named++ < 6)
            text_append(text, sizeof text, "%s%s %d", named > 1 ? ", " : "", user,
                        (int)json_integer_value(count));
    text_append(text, sizeof text, "%s); --all lists them", named > 6 ? ", ..." : "");
    screen_wrap(page->screen, FAINT, text, 0, 2);
    json_decref(excerpt->users);
}

static void add_remark(char note[REMARKS_SIZE], bool applies, const char *remark)
{
    if (applies && *remark)
        text_append(note, REMARKS_SIZE, "%s%s", *note ? "; " : "", remark);
}

static struct word age_text(const struct page *page, const json_t *entry, const char *key)
{
    return span_text(MAX(page->now_ms - field_number(entry, key), 0));
}

static void add_identity(struct table *table, const struct page *page, const json_t *entry)
{
    table_text(table, is_mine(page, entry) ? BOLD : PLAIN, describe_job_of(entry));
    table_text(table, is_mine(page, entry) ? BOLD : PLAIN, user_of(entry));
}

static gpuset gpus_of(const struct page *page, const json_t *lease)
{
    gpuset gpus = 0;
    for_each_element(uuid, json_object_get(lease, "gpus")) {
        int g = json_is_string(uuid) ? machine_find(&page->machine, json_string_value(uuid)) : -1;
        gpus |= g < 0 ? 0 : gpuset_of(g);
    }
    return gpus;
}

static bool is_outside(const json_t *process)
{
    return !text_lists("leased,idle,ignored", field_text(process, "kind"));
}

/* Whether the table of outside processes says why it is busy. */
static bool is_explained_below(const json_t *gpu)
{
    for_each_element(process, json_object_get(gpu, "processes"))
        if (is_outside(process))
            return field_is(gpu, "state", "busy");
    return false;
}

static enum style style_of_state(const char *state)
{
    if (text_lists("leased,shared", state))
        return CYAN;
    if (text_lists("error,prohibited,drained", state))
        return RED;
    return strcmp(state, "free") == 0 ? GREEN : strcmp(state, "excluded") == 0 ? FAINT : YELLOW;
}

static void add_owners(struct table *table, const struct page *page, int g)
{
    auto_json json_t *users = json_object();
    for_each_element(lease, page->leases)
        if (gpuset_has(gpus_of(page, lease), g))
            count_in(users, user_of(lease), 1);
    for_each_element(process, json_object_get(json_array_get(page->gpus, (size_t)g), "processes"))
        if (is_outside(process))
            count_in(users, user_of(process), 1);
    char text[REMARKS_SIZE] = "";
    const char *user;
    json_t *count;
    json_object_foreach(users, user, count)
        if (strlen(text) + sizeof(struct word) + 2 < sizeof text)
            text_append(text, sizeof text, "%s%s", *text ? "," : "", user);
    table_text(table, PLAIN, text);
}

static void add_gauges(struct table *table, const struct screen *screen, const json_t *gpu)
{
    int64_t used_bytes = field_number(gpu, "used_bytes");
    int64_t total_bytes = field_number(gpu, "total_bytes");
    int64_t promised_bytes = field_number(gpu, "promised_bytes");
    int percent = (int)field_number(gpu, "utilization");
    table_text(table, BLUE, screen_bar(screen, 10, used_bytes, promised_bytes, total_bytes).text);
    if (used_bytes == UNKNOWN || total_bytes == UNKNOWN)
        table_text(table, FAINT, "-");
    else
        table_add(table, PLAIN, "%.1f/%.0f", (double)used_bytes / GIB, (double)total_bytes / GIB);
    table_text(table, GREEN, screen_bar(screen, 5, percent, 0, 100).text);
    table_add(table, percent == UNKNOWN ? FAINT : PLAIN, percent == UNKNOWN ? "-" : "%d%%",
              percent);
}

static void draw_gpus(const struct page *page)
{
    struct table table = {{{"GPU"},
                           {"MODEL", COLUMN_ELASTIC},
                           {"MEMORY"},
                           {"GiB", COLUMN_RIGHT},
                           {"UTIL"},
                           {"", COLUMN_RIGHT},
                           {"STATE"},
                           {"USERS", COLUMN_ELASTIC},
                           {"", COLUMN_NOTE}}};
    for (int g = 0; g < page->machine.count; g++) {
        const json_t *gpu = json_array_get(page->gpus, (size_t)g);
        const char *state = field_text(gpu, "state");
        char note[REMARKS_SIZE] = "";
        add_remark(note, !is_explained_below(gpu), field_text(gpu, "detail"));
        add_remark(note, field_is(gpu, "mode", "exclusive"), "exclusive-process mode");
        table_text(&table, BOLD, gpu_number_of(gpu).text);
        table_text(&table, PLAIN, gpu_model_of(gpu));
        add_gauges(&table, page->screen, gpu);
        table_text(&table, style_of_state(state), state);
        add_owners(&table, page, g);
        table_text(&table, FAINT, note);
    }
    table_finish(&table, page->screen, "");
    if (!page->machine.count)
        screen_wrap(page->screen, RED, "The driver shows no GPU; see `gpulease doctor`.", 0, 0);
}

static struct word nesting_text(const json_t *entry)
{
    const char *parent = field_text(entry, "parent");
    return word_of("%s%s", *parent ? "in " : "", parent);
}

static bool is_at_fault(const json_t *lease)
{
    return field_flag(lease, "overrun") || field_number(lease, "strays") > 0;
}

static void add_lease_note(struct table *table, const json_t *lease)
{
    char note[REMARKS_SIZE] = "";
    int strays = (int)field_number(lease, "strays");
    add_remark(note, field_flag(lease, "overrun"), "over its promise");
    add_remark(note, strays > 0, word_of("%d stray%s", strays, plural(strays)).text);
    add_remark(note, json_is_false(json_object_get(lease, "limited")), "not limited");
    add_remark(note, field_flag(lease, "met_limit"), "met its limit");
    add_remark(note, field_flag(lease, "stopped"), "stopped");
    bool runs = field_is(lease, "state", "running");
    int64_t idle_ms = field_number(lease, "idle_ms");
    add_remark(note, !runs, field_text(lease, "state"));
    add_remark(note, runs && idle_ms < SHORTEST_IDLE_MS && field_flag(lease, "idle"), "idle");
    add_remark(note, runs && idle_ms >= SHORTEST_IDLE_MS && field_flag(lease, "idle"),
               word_of("idle %s", span_text(idle_ms).text).text);
    add_remark(note, field_flag(lease, "cancelled"), "cancelled");
    enum style style = is_at_fault(lease) ? RED : *note ? YELLOW : FAINT;
    add_remark(note, field_flag(lease, "preemptible"), "preemptible");
    add_remark(note, field_flag(lease, "hold"), "hold");
    add_remark(note, field_flag(lease, "mps"), "MPS");
    add_remark(note, true, nesting_text(lease).text);
    add_remark(note, true, field_text(lease, "note"));
    table_text(table, style, note);
}

static struct word promise_text(const json_t *entry)
{
    if (field_number(entry, "vram_bytes") != UNKNOWN)
        return field_size_text(entry, "vram_bytes");
    return word_of(field_flag(entry, "share") ? "share" : "whole");
}

static void draw_leases(const struct page *page)
{
    struct excerpt excerpt = {"lease", USUAL_ROWS};
    struct table table = {{{"LEASE"},
                           {"USER", COLUMN_ELASTIC},
                           {"GPU", COLUMN_ELASTIC},
                           {"USED", COLUMN_RIGHT},
                           {"OF", COLUMN_RIGHT},
                           {"AGE", COLUMN_RIGHT},
                           {"LEFT", COLUMN_RIGHT},
                           {"LABEL", COLUMN_ELASTIC},
                           {"", COLUMN_NOTE}}};
    for_each_element(lease, page->leases) {
        if (!excerpt_takes(&excerpt, page, lease, is_at_fault(lease)))
            continue;
        int64_t ends_ms = field_number(lease, "ends_ms");
        gpuset gpus = gpus_of(page, lease);
        add_identity(&table, page, lease);
        table_text(&table, PLAIN, gpus ? gpuset_text(&page->machine, gpus).text : "unseen");
        table_text(&table, field_flag(lease, "overrun") ? RED : PLAIN,
                   field_size_text(lease, "used_bytes").text);
        table_text(&table, PLAIN, promise_text(lease).text);
        table_text(&table, PLAIN, age_text(page, lease, "started_ms").text);
        table_text(&table, PLAIN,
                   ends_ms == UNKNOWN ? "" : span_text(MAX(ends_ms - page->now_ms, 0)).text);
        table_text(&table, PLAIN, field_text(lease, "label"));
        add_lease_note(&table, lease);
    }
    excerpt_finish(&excerpt, page, &table);
}

static void add_outsider(struct table *table, const struct page *page, const json_t *gpu,
                         const json_t *process)
{
    table_add(table, PLAIN, "pid %s", field_number_text(process, "pid").text);
    table_text(table, is_mine(page, process) ? BOLD : PLAIN, user_of(process));
    table_text(table, PLAIN, gpu_number_of(gpu).text);
    table_text(table, PLAIN, field_size_text(process, "used_bytes").text);
    table_text(table, PLAIN, field_text(process, "name"));
    if (field_is(process, "kind", "stray"))
        table_add(table, RED, "stray from lease %s", field_text(process, "lease"));
    else if (field_is(process, "kind", "released"))
        table_text(table, YELLOW, "left from a released lease");
    else
        table_text(table, YELLOW, field_is(process, "kind", "ending") ? "dying or unseen" : "");
}

static void draw_outsiders(const struct page *page)
{
    struct excerpt excerpt = {"outsider", PROCESS_ROWS};
    struct table table = {{{"OUTSIDE"},
                           {"USER", COLUMN_ELASTIC},
                           {"GPU"},
                           {"USED", COLUMN_RIGHT},
                           {"PROGRAM", COLUMN_ELASTIC},
                           {"", COLUMN_NOTE}}};
    for_each_element(gpu, page->gpus)
        for_each_element(process, json_object_get(gpu, "processes"))
            if (is_outside(process) &&
                excerpt_takes(&excerpt, page, process, field_is(process, "kind", "stray")))
                add_outsider(&table, page, gpu, process);
    excerpt_finish(&excerpt, page, &table);
}

static void draw_queue(const struct page *page)
{
    struct excerpt excerpt = {"waiter", WAITER_ROWS};
    struct table table = {{{"WAITING"},
                           {"USER", COLUMN_ELASTIC},
                           {"WANTS"},
                           {"FOR", COLUMN_RIGHT},
                           {"LABEL", COLUMN_ELASTIC},
                           {"", COLUMN_NOTE}}};
    bool has_shown_mine = false;
    for_each_element(waiter, page->queue) {
        /* Whoever asks sees their own first waiter, however far back it is. */
        bool is_my_first = !has_shown_mine && is_mine(page, waiter);
        if (!is_my_first && !excerpt_takes(&excerpt, page, waiter, !field_number(waiter, "behind")))
            continue;
        has_shown_mine |= is_my_first;
        char note[REMARKS_SIZE] = "";
        add_remark(note, true, nesting_text(waiter).text);
        add_remark(note, true, field_text(waiter, "reason"));
        add_identity(&table, page, waiter);
        table_add(&table, PLAIN, "%s %s%s%s", field_number_text(waiter, "needs").text,
                  field_number(waiter, "vram_bytes") == UNKNOWN ? "" : "x ",
                  promise_text(waiter).text, *field_text(waiter, "extends") ? " more" : "");
        table_text(&table, PLAIN, age_text(page, waiter, "queued_ms").text);
        table_text(&table, PLAIN, field_text(waiter, "label"));
        table_text(&table, FAINT, note);
    }
    excerpt_finish(&excerpt, page, &table);
}

static void draw_summary(const struct page *page)
{
    int free_count = 0, leases = (int)json_array_size(page->leases);
    for_each_element(gpu, page->gpus)
        free_count += field_is(gpu, "state", "free");
    screen_print(page->screen, BOLD, "%d of %d GPU%s free", free_count, page->machine.count,
                 plural(page->machine.count));
    fprintf(page->screen->out, ", %d lease%s, %zu waiting\n\n", leases, plural(leases),
            json_array_size(page->queue));
}

void status_draw(const struct screen *screen, const json_t *status, int most_rows, bool only_mine)
{
    struct gpu storage[MAX_GPUS];
    struct page page = {
        .screen = screen,
        .gpus = json_object_get(status, "gpus"),
        .leases = json_object_get(status, "leases"),
        .queue = json_object_get(status, "queue"),
        .machine = machine_of(json_object_get(status, "gpus"), storage),
        .now_ms = field_number(status, "now_ms"),
        .uid = geteuid(),
        .most_rows = most_rows,
        .only_mine = only_mine,
    };
    draw_summary(&page);
    draw_gpus(&page);
    draw_leases(&page);
    draw_outsiders(&page);
    draw_queue(&page);
}
