#include "detach/inspect.h"

#include "detach/id_lookup.h"
#include "detach/origin.h"
#include "lease/describe.h"
#include "state/history_reader.h"

#define TAIL_BYTES 16384

/* Every answer has them all, and null for what does not apply. */
static const char *const fields[] = {
    "id",          "user",       "uid",      "label",     "state",        "status",
    "outcome",     "parent",     "hold",     "cancelled", "note",         "request",
    "share",       "vram_bytes", "priority", "time_ms",   "after",        "after_any",
    "reason",      "reason_ms",  "gpus",     "indices",   "used_bytes",   "peak_bytes",
    "queued_ms",   "started_ms", "ends_ms",  "ended_ms",  "starts_by_ms", "progress",
    "command",     "folder",     "log",      "now_ms",    "parked",       "parked_because",
    "cannot_park", "parked_ms",  "idle_ms"};

static json_t *list_values(const struct spec *spec, const char *key)
{
    auto_free char **values = spec_values(spec, key);
    json_t *list = json_array();
    for (char **value = values; value && *value; value++)
        json_array_append_new(list, json_text(*value));
    return list;
}

static void put_stored(json_t *object, const struct store *store, const struct stored_job *job)
{
    auto_spec struct spec spec = {0};
    struct gpulease_request request;
    json_put(object, "uid", json_integer(geteuid()));
    json_put(object, "label", json_text(job->label));
    json_put(object, "state", json_string(job_state_names[job->state]));
    json_put(object, "status", json_known(job->status));
    json_put(object, "queued_ms", json_integer(job->submitted_us / 1000));
    json_put(object, "progress", stored_read_progress(store, job->id));
    if (job->state == JOB_ELSEWHERE)
        json_put(object, "note", json_text(job->host));
    if (!stored_read_spec(job, &spec))
        return;
    json_put(object, "after", list_values(&spec, "--after"));
    json_put(object, "after_any", list_values(&spec, "--after-any"));
    if (spec_value(&spec, "command") && spec_read_request(&spec, &request, NULL) == 0) {
        describe_options(object, &request);
        json_put(object, "parent", json_id(request.parent));
    }
    origin_of_stored(object, store, job->id, &spec);
}

struct search {
    uint64_t id;
    bool is_found;
    struct history_line line;
};

static void note_line(const struct history_line *line, void *context)
{
    struct search *search = context;
    if (line->id != search->id || (search->is_found && line->started_ms < search->line.started_ms))
        return;
    search->line = *line;
    search->is_found = true;
}

static const char *state_of(const struct history_line *line)
{
    if (line->outcome == OUTCOME_EXITED && !line->status)
        return job_state_names[JOB_SUCCEEDED];
    return history_line_failed(line) && line->outcome != OUTCOME_LOST
               ? job_state_names[JOB_FAILED]
               : outcome_names[line->outcome];
}

static void put_ended(json_t *object, const struct history_line *line, bool is_stored)
{
    json_t *gpus = json_array();
    for (int i = 0; i < line->gpu_count; i++)
        json_array_append_new(gpus, json_text(line->gpus[i]));
    json_put(object, "gpus", gpus);
    json_put(object, "outcome", json_string(outcome_names[line->outcome]));
    json_put(object, "vram_bytes", json_known(line->vram_bytes));
    json_put(object, "peak_bytes", json_known(line->peak_bytes));
    json_put(object, "started_ms", json_integer(line->started_ms));
    json_put(object, "ended_ms", json_integer(line->last_seen_ms));
    if (is_stored)
        return;
    bool was_signalled = line->outcome == OUTCOME_SIGNALLED && line->status != UNKNOWN;
    json_put(object, "uid", json_integer(line->uid));
    json_put(object, "label", json_text(line->label));
    json_put(object, "state", json_string(state_of(line)));
    json_put(object, "status", json_known(line->status + (was_signalled ? 128 : 0)));
    json_put(object, "parent", json_id(line->parent));
    json_put(object, "share", json_boolean(line->is_share));
    json_put(object, "queued_ms", json_integer(line->queued_ms));
}

/* `stored` is NULL unless it is a detached job of the caller's. Returns whether it was found. */
static bool put_history(json_t *object, const struct folder *folder, uint64_t id,
                        const struct stored_job *stored)
{
    struct search search = {id};
    struct history_reader reader = {note_line, &search};
    history_read_own_tail(&reader, folder, TAIL_BYTES);
    if (!search.is_found)
        history_read_all(&reader, folder);
    if (search.is_found)
        put_ended(object, &search.line, stored);
    return search.is_found;
}

/* Whether its last run can have left a line in the history. A batch has no lease of its own. */
static bool may_have_history(const json_t *object, const struct stored_job *job)
{
    return stored_has_result(job) && job->state != JOB_SKIPPED &&
           json_is_object(json_object_get(object, "request"));
}

/* By the last reading, so that a driver that hangs does not hold the answer up. */
static void put_indices(json_t *object, struct node *node)
{
    auto_json json_t *indices = json_array();
    node_recall(node);
    for_each_element(uuid, json_object_get(object, "gpus")) {
        if (!node->reading || !json_is_string(uuid))
            return;
        struct machine machine = reading_machine(node->reading);
        int g = machine_find(&machine, json_string_value(uuid));
        if (g < 0)
            return;
        json_array_append_new(indices, json_integer(machine.gpus[g].index));
    }
    if (json_array_size(indices))
        json_put(object, "indices", json_incref(indices));
}

/* The record has the request as it stands now, and only the store has the rest of its options. */
static void put_live(json_t *object, struct node *node, const struct control *control,
                     bool is_stored)
{
    auto_json json_t *stored_options = json_incref(json_object_get(object, "request"));
    describe_record(object, node, control);
    if (json_integer_value(json_object_get(object, "priority")) == 0)
        json_object_del(stored_options, "priority");
    json_object_update_missing(json_object_get(object, "request"), stored_options);
    if (!is_stored)
        origin_of_live(object, control);
}

static bool describe(json_t *object, struct node *node, uint64_t id)
{
    auto_store struct store store = STORE_CLOSED;
    auto_job struct stored_job job = JOB_CLOSED;
    auto_control struct control control = control_open(&node->folder, id);
    bool is_stored =
        store_open(&store, false, NULL) == 0 && stored_open(&store, id, &job, NULL) == 0;
    if (is_stored)
        put_stored(object, &store, &job);
    if (control.recipient)
        put_live(object, node, &control, is_stored);
    else if (!is_stored)
        return put_history(object, &node->folder, id, NULL);
    else if (may_have_history(object, &job))
        put_history(object, &node->folder, id, &job);
    return true;
}

int inspect_job(const char *name, json_t **job, struct gpulease_error *error)
{
    auto_node struct node node;
    uint64_t id;
    int result;
    if ((result = node_open(&node, error)) < 0 ||
        (result = id_lookup(name, IDS_LIVE | IDS_STORED | IDS_HISTORY, &id, error)) < 0)
        return result;
    auto_json json_t *object = json_object();
    for (int i = 0; i < LENGTH(fields); i++)
        json_put(object, fields[i], json_null());
    json_put(object, "id", json_id(id));
    if (!describe(object, &node, id))
        return fail(error, GPULEASE_INVALID,
                    "%s is not waiting, running, a detached job of yours or in the history",
                    id_text(id).text);
    put_indices(object, &node);
    json_put(object, "user", json_string(user_name((uid_t)field_number(object, "uid")).text));
    json_put(object, "now_ms", json_moment(now_ns()));
    *job = json_incref(object);
    return object ? 0 : fail_memory(error);
}
