#include "cli/report/summary.h"

#include "cli/report/tally.h"
#include "cli/view/fields.h"
#include "state/history_reader.h"

#define HOUR_MS 3600000.0

/* Waits are counted in bins: exactly up to 64 ms, and from there in 32 to each doubling. */
#define BIN_BITS 5
#define WAIT_BINS (64 << BIN_BITS)

struct summary {
    int64_t since_ms, until_ms, step_ms;
    struct sums total;
    int64_t running, nested, lost, cancelled;
    int64_t waits[WAIT_BINS];
    double whole_ms[CHART_STEPS], share_ms[CHART_STEPS];
    struct tally users, gpus, labels;
};

static int bin_of(int64_t wait_ms)
{
    int shift = MAX(63 - __builtin_clzll((uint64_t)wait_ms | 1) - BIN_BITS, 0);
    return (shift << BIN_BITS) + (int)(wait_ms >> shift);
}

static int64_t middle_of_bin(int bin)
{
    int shift = MAX((bin >> BIN_BITS) - 1, 0);
    return ((int64_t)(bin - (shift << BIN_BITS)) << shift) + (INT64_C(1) << shift) / 2;
}

/* The shortest wait that this many percent of the leases did not exceed. */
static int64_t percentile_ms(const struct summary *summary, int percent)
{
    int64_t seen = 0;
    for (int bin = 0; bin < WAIT_BINS && summary->total.leases; bin++)
        if ((seen += summary->waits[bin]) * 100 >= summary->total.leases * percent)
            return MIN(middle_of_bin(bin), summary->total.longest_wait_ms);
    return UNKNOWN;
}

static void spread(const struct summary *summary, double steps_ms[CHART_STEPS], int64_t from_ms,
                   int64_t to_ms, double gpu_count)
{
    while (from_ms < to_ms) {
        int64_t step = (from_ms - summary->since_ms) / summary->step_ms;
        int64_t stop_ms = MIN(to_ms, summary->since_ms + (step + 1) * summary->step_ms);
        steps_ms[step] += (double)(stop_ms - from_ms) * gpu_count;
        from_ms = stop_ms;
    }
}

static struct sums sums_of(const struct history_line *line, double span_ms, double held_part)
{
    int64_t wait_ms = line->started_ms - line->queued_ms;
    return (struct sums){
        .leases = 1,
        .failures = history_line_failed(line),
        .overruns = line->vram_bytes != UNKNOWN && line->peak_bytes > line->vram_bytes,
        .whole_ms = line->is_share ? 0 : span_ms * held_part,
        .share_ms = line->is_share ? span_ms * held_part : 0,
        .parked_ms = span_ms * (1 - held_part),
        .wait_ms = (double)wait_ms,
        .longest_wait_ms = wait_ms,
        .peak_bytes = line->peak_bytes,
        .vram_bytes = line->vram_bytes,
    };
}

static void add_lease(const struct history_line *line, void *context)
{
    struct summary *summary = context;
    int64_t ended_ms = line->last_seen_ms;
    /* One that ended later was added while it ran. */
    if (ended_ms < summary->since_ms || ended_ms > summary->until_ms)
        return;
    /* The enclosing lease has the time of a nested one. */
    int64_t from_ms = line->is_nested ? ended_ms : MAX(line->started_ms, summary->since_ms);
    /* The history does not say when a job was parked, so that time is spread over the whole. */
    double held_part = 1 - (double)line->parked_ms / (double)MAX(ended_ms - line->started_ms, 1);
    double span_ms = (double)(ended_ms - from_ms);
    spread(summary, line->is_share ? summary->share_ms : summary->whole_ms, from_ms, ended_ms,
           line->gpu_count * held_part);

    struct sums each = sums_of(line, span_ms, held_part);
    struct sums all = sums_of(line, span_ms * line->gpu_count, held_part);
    for (int i = 0; i < line->gpu_count; i++)
        tally_add(&summary->gpus, line->gpus[i], &each);
    tally_add(&summary->users, word_of("%u", line->uid).text, &all);
    tally_add(&summary->labels, line->label, &all);
    sums_add(&summary->total, &all);
    summary->waits[bin_of(all.longest_wait_ms)]++;
    summary->nested += line->is_nested;
    summary->lost += line->outcome == OUTCOME_LOST;
    summary->cancelled += line->outcome == OUTCOME_CANCELLED;
}

static void add_running(struct summary *summary, const json_t *lease)
{
    int64_t started_ms = MIN(MAX(field_number(lease, "started_ms"), 0), summary->until_ms);
    struct history_line line = {
        .uid = (uid_t)field_number(lease, "uid"),
        .is_nested = *field_text(lease, "parent"),
        .is_share = field_flag(lease, "share"),
        .outcome = OUTCOME_RELEASED,
        .vram_bytes = field_number(lease, "vram_bytes"),
        .peak_bytes = MAX(field_number(lease, "used_bytes"), field_number(lease, "peak_bytes")),
        .queued_ms = MIN(MAX(field_number(lease, "queued_ms"), 0), started_ms),
        .started_ms = started_ms,
        .last_seen_ms = summary->until_ms,
        .parked_ms = MIN(MAX(field_number(lease, "parked_ms"), 0), summary->until_ms - started_ms),
    };
    text_copy(line.label, sizeof line.label, field_text(lease, "label"));
    for_each_element(uuid, json_object_get(lease, "gpus"))
        if (json_is_string(uuid))
            text_copy(line.gpus[line.gpu_count++], UUID_SIZE, json_string_value(uuid));
    add_lease(&line, summary);
    summary->running++;
}

static json_t *put_sums(json_t *object, const struct sums *sums)
{
    bool any = sums->leases;
    json_put(object, "gpu_hours", json_real(sums->whole_ms / HOUR_MS));
    json_put(object, "share_hours", json_real(sums->share_ms / HOUR_MS));
    json_put(object, "parked_hours", json_real(sums->parked_ms / HOUR_MS));
    json_put(object, "leases", json_integer(sums->leases));
    json_put(object, "failures", json_integer(sums->failures));
    json_put(object, "mean_wait_ms",
             json_known(any ? (int64_t)(sums->wait_ms / (double)sums->leases) : UNKNOWN));
    json_put(object, "longest_wait_ms", json_known(any ? sums->longest_wait_ms : UNKNOWN));
    json_put(object, "peak_bytes", json_known(any ? sums->peak_bytes : UNKNOWN));
    json_put(object, "vram_bytes", json_known(any ? sums->vram_bytes : UNKNOWN));
    json_put(object, "overruns", json_integer(sums->overruns));
    return object;
}

static json_t *begin_row(const char *name, bool is_rest)
{
    json_t *row = json_object();
    json_put(row, "name", json_text(name));
    json_put(row, "rest", json_boolean(is_rest));
    return row;
}

static json_t *describe_tally(struct tally *tally)
{
    json_t *list = json_array();
    tally_sort(tally);
    for (const struct tally_row *row = tally->rows; row < tally->rows + tally->count; row++)
        json_array_append_new(list, put_sums(begin_row(row->name, false), &row->sums));
    if (tally->rest.leases)
        json_array_append_new(list, put_sums(begin_row("", true), &tally->rest));
    return list;
}

static json_t *describe_users(struct tally *tally)
{
    json_t *list = describe_tally(tally);
    for_each_element(row, list) {
        uid_t uid = (uid_t)strtoul(field_text(row, "name"), NULL, 10);
        bool is_rest = field_flag(row, "rest");
        json_put(row, "uid", is_rest ? json_null() : json_integer(uid));
        json_put(row, "name", json_text(is_rest ? "" : user_name(uid).text));
    }
    return list;
}

static json_t *describe_gpus(struct tally *tally, const json_t *present)
{
    json_t *list = describe_tally(tally);
    for_each_element(row, list) {
        const char *uuid = field_text(row, "name");
        const json_t *gpu = *uuid ? find_element(present, "uuid", uuid) : NULL;
        json_put(row, "index", json_known(field_number(gpu, "index")));
        json_put(row, "mig_index", json_known(field_number(gpu, "mig_index")));
    }
    /* Those that are still there come first, in the machine's order. */
    size_t placed = 0;
    for_each_element(gpu, present) {
        for (size_t i = placed; i < json_array_size(list); i++) {
            if (!field_is(json_array_get(list, i), "name", field_text(gpu, "uuid")))
                continue;
            json_array_insert(list, placed++, json_array_get(list, i));
            json_array_remove(list, i + 1);
        }
    }
    return list;
}

static json_t *describe_timeline(const struct summary *summary)
{
    json_t *list = json_array();
    for (int step = 0; step < CHART_STEPS; step++) {
        json_t *object = json_object();
        json_put(object, "start_ms", json_integer(summary->since_ms + step * summary->step_ms));
        json_put(object, "gpus", json_real(summary->whole_ms[step] / (double)summary->step_ms));
        json_put(object, "shares", json_real(summary->share_ms[step] / (double)summary->step_ms));
        json_array_append_new(list, object);
    }
    return list;
}

static json_t *describe_total(const struct summary *summary)
{
    json_t *total = put_sums(json_object(), &summary->total);
    json_put(total, "median_wait_ms", json_known(percentile_ms(summary, 50)));
    json_put(total, "p95_wait_ms", json_known(percentile_ms(summary, 95)));
    json_put(total, "running", json_integer(summary->running));
    json_put(total, "nested", json_integer(summary->nested));
    json_put(total, "lost", json_integer(summary->lost));
    json_put(total, "cancelled", json_integer(summary->cancelled));
    return total;
}

int report_describe(int64_t period_ms, const json_t *status, json_t **report,
                    struct gpulease_error *error)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    int result = folder_open(&folder, error);
    if (result < 0)
        return result;
    auto_free struct summary *summary = calloc(1, sizeof *summary);
    if (!summary)
        return fail_memory(error);
    summary->until_ms = status ? field_number(status, "now_ms") : epoch_ms(now_ns());
    summary->since_ms = summary->until_ms - period_ms;
    summary->step_ms = (period_ms + CHART_STEPS - 1) / CHART_STEPS;

    struct history_reader reader = {add_lease, summary};
    if (!history_read_all(&reader, &folder))
        return folder_fail(&folder, "read", error);
    for_each_element(lease, json_object_get(status, "leases"))
        add_running(summary, lease);

    *report = json_object();
    json_put(*report, "since_ms", json_integer(summary->since_ms));
    json_put(*report, "until_ms", json_integer(summary->until_ms));
    json_put(*report, "total", describe_total(summary));
    json_put(*report, "users", describe_users(&summary->users));
    json_put(*report, "gpus", describe_gpus(&summary->gpus, json_object_get(status, "gpus")));
    json_put(*report, "labels", describe_tally(&summary->labels));
    json_put(*report, "timeline", describe_timeline(summary));
    json_put(*report, "damaged_lines", json_integer(reader.damaged_lines));
    json_put(*report, "newer_lines", json_integer(reader.newer_lines));
    json_put(*report, "unreadable_files", json_integer(reader.unreadable_files));
    return *report ? 0 : fail_memory(error);
}
