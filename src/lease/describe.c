#include "lease/describe.h"

#include "lease/change.h"
#include "lease/crowd.h"
#include "lease/measure.h"
#include "lease/outlook.h"
#include "lease/parkable.h"
#include "lease/status.h"
#include "policy/explain.h"

/* Holders take readings too, so in a crowd there mostly is one this new. */
#define OLDEST_READING_NS (2 * SECOND)

static void put_option(const char *name, const char *value, void *options)
{
    if (strcmp(name, "label") != 0)
        json_put(options, name, json_string(value));
}

void describe_options(json_t *object, const struct gpulease_request *request)
{
    const struct terms *terms = &request->terms;
    json_t *options = json_object();
    request_write(request, put_option, options);
    if (terms->least == ALL_GPUS || terms->least == terms->most)
        put_option("gpus", terms->least ? word_of("%d", terms->least).text : "all", options);
    json_put(object, "request", options);
    json_put(object, "share", json_boolean(terms->share));
    json_put(object, "vram_bytes", json_bytes(terms->vram_bytes));
    json_put(object, "priority", json_integer(terms->priority));
    json_put(object, "time_ms",
             json_known(request->time_ns == NEVER ? UNKNOWN : request->time_ns / MILLISECOND));
}

static void put_request(json_t *object, const struct record *record)
{
    const struct record_head *head = &record->head;
    struct gpulease_request request;
    request_init(&request);
    request.terms = head->terms;
    request.counted = true;
    request.grows = head->flags & RECORD_GROWS;
    request.preemptible = head->flags & RECORD_PREEMPTIBLE;
    request.time_ns = record_limit_ns(head);
    describe_options(object, &request);
    struct gpu first = {.usable_bytes = record->gpus[0].usable_bytes};
    json_put(object, "vram_bytes", json_bytes(terms_promise(&head->terms, &first)));
}

const char *describe_job_of(const json_t *entry)
{
    const char *resumed = field_text(entry, "resumes"), *extended = field_text(entry, "extends");
    return *resumed ? resumed : *extended ? extended : field_text(entry, "id");
}

/* Copies fields from the job's entry in one of the lists. Returns whether it has one. */
static bool copy_fields(json_t *object, const json_t *status, const char *list, const char *keys)
{
    const char *key;
    json_t *value;
    for_each_element(entry, json_object_get(status, list)) {
        if (!field_is(object, "id", field_text(entry, "id")) &&
            !field_is(object, "id", describe_job_of(entry)))
            continue;
        json_object_foreach(entry, key, value)
            if (text_lists(keys, key))
                json_put(object, key, json_incref(value));
        return true;
    }
    return false;
}

static void copy_reason(json_t *object, const json_t *status)
{
    if (copy_fields(object, status, "queue", "reason,starts_by_ms"))
        json_put(object, "reason_ms", json_moment(now_ns()));
}

/* Where the whole status is cheap it is used, since it is fresher than what a waiter publishes. */
static void put_wait(json_t *object, const struct node *node, const struct control *control)
{
    struct wait_status published = {.starts_by_ns = NEVER};
    auto_json json_t *status = NULL;
    if (!outlook_read(control->file.fd, &control->head, &published) ||
        !crowd_is_large(&node->folder))
        status_describe(&status, NULL);
    json_put(object, "reason", json_text(published.reason));
    json_put(object, "starts_by_ms", json_moment(published.starts_by_ns));
    json_put(object, "reason_ms", json_integer(control->file.last_seen_ms));
    copy_reason(object, status);
}

/* The most that the lease's process and its descendants have on one of its GPUs. */
static int64_t measure_bytes(struct node *node, const struct record *record, uid_t uid)
{
    if (!record_is_local(&record->head) || record->head.flags & RECORD_IS_HOLD ||
        (!reading_is_within(node->reading, OLDEST_READING_NS) && node_read(node, false, NULL) < 0))
        return UNKNOWN;
    struct measurement seen = measure_descendants(node->reading, record, &record->head.terms, uid);
    return seen.has_unknown ? UNKNOWN : seen.bytes;
}

void describe_parking(json_t *object, const struct record_head *head, const char *uuid,
                      const struct usage_summary *usage, bool has_unseen_process)
{
    const struct parking *parking = &usage->head.parking;
    enum parking_state state = parking_state_of(parking->phase);
    enum parking_obstacle obstacle = parkable_by_record(head, uuid, usage);
    obstacle = obstacle             ? obstacle
               : has_unseen_process ? PARKING_UNSEEN_PROCESS
                                    : parking->obstacle;
    int64_t now = now_ns(), parked_ns = parking_total_ns(parking, now);
    int64_t idle_ms = MAX(now - parkable_idle_since_ns(head, &usage->head), 0) / MILLISECOND;
    bool is_leaving = state != JOB_IS_RUNNING && state != JOB_IS_RESUMING;
    if (state != JOB_IS_RUNNING)
        json_put(object, "state", json_string(parking_state_names[state]));
    json_put(object, "parked", json_boolean(field_is(object, "state", "parked")));
    json_put(object, "parked_because", json_text(is_leaving ? explain_cause(parking->cause) : ""));
    json_put(object, "cannot_park", json_text(is_leaving ? "" : parking_obstacle_text(obstacle)));
    json_put(object, "parked_ms", json_integer(parked_ns / MILLISECOND));
    json_put(object, "idle_ms",
             json_known(usage->head.active_ns && !has_unseen_process ? idle_ms : UNKNOWN));
    json_put(object, "ends_ms",
             json_moment(head->ends_ns == NEVER ? NEVER : head->ends_ns + parked_ns));
}

static void put_usage(json_t *object, struct node *node, const struct record *record,
                      const struct record_file *file)
{
    struct usage_summary usage = usage_summarize(file->fd);
    bool is_counted = usage.contexts && !(usage.flags & USAGE_UNCOUNTED);
    json_put(object, "peak_bytes", json_bytes(usage.head.peak_bytes));
    describe_parking(object, &record->head, record->gpus[0].uuid, &usage, false);
    /* The whole status also counts nested leases, and has the job's wait to resume or grow. */
    auto_json json_t *status = NULL;
    if (!crowd_is_large(&node->folder))
        status_describe(&status, NULL);
    copy_reason(object, status);
    if (!copy_fields(object, status, "leases", "used_bytes,peak_bytes,cannot_park,idle_ms"))
        json_put(object, "used_bytes",
                 json_known(is_counted ? usage.bytes : measure_bytes(node, record, file->uid)));
    if (!*field_text(object, "cannot_park") &&
        !parkable_has_room(record_is_local(&record->head) ? record->head.pid : getpid(),
                           usage.bytes))
        json_put(object, "cannot_park", json_string(parking_obstacle_text(PARKING_HOST_MEMORY)));
}

static void put_grant(json_t *object, const struct record *record)
{
    json_t *gpus = json_array();
    for (int i = 0; i < record->head.gpu_count; i++)
        json_array_append_new(gpus, json_text(record->gpus[i].uuid));
    json_put(object, "gpus", gpus);
    json_put(object, "started_ms", json_moment(record->head.started_ns));
}

void describe_record(json_t *object, struct node *node, const struct control *control)
{
    struct record record;
    const struct record_head *head = &control->head;
    bool is_held = head->kind == RECORD_HELD;
    json_put(object, "uid", json_integer(control->file.uid));
    json_put(object, "label", json_text(head->label));
    json_put(object, "state", json_string(is_held ? "running" : "queued"));
    json_put(object, "parent", json_id(head->parent));
    json_put(object, "hold", json_boolean(head->flags & RECORD_IS_HOLD));
    json_put(object, "cancelled", json_boolean(control_has(control->file.mode, CONTROL_CANCEL)));
    json_put(object, "note", json_text(head->note));
    json_put(object, "queued_ms", json_moment(head->arrived_ns));
    ssize_t size = pread(control->file.fd, &record, sizeof record, 0);
    if (!record_check(&record, (size_t)MAX(size, 0)))
        return;
    change_foresee(control->file.fd, &record.head);
    json_put(object, "label", json_text(record.head.label));
    struct usage_head usage = usage_read_head(control->file.fd);
    usage_apply_growth(&usage, &record.head.terms);
    put_request(object, &record);
    if (!is_held) {
        put_wait(object, node, control);
        return;
    }
    put_grant(object, &record);
    put_usage(object, node, &record, &control->file);
}
