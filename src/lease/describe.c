#include "lease/describe.h"

#include "lease/change.h"
#include "lease/crowd.h"
#include "lease/outlook.h"
#include "lease/status.h"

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
    json_put(object, "vram_bytes", json_known(terms->vram_bytes ? terms->vram_bytes : UNKNOWN));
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
    request.time_ns = record_limit_ns(head);
    describe_options(object, &request);
    int64_t promise_bytes =
        terms_promise(&head->terms, &(struct gpu){.usable_bytes = record->gpus[0].usable_bytes});
    json_put(object, "vram_bytes", json_known(promise_bytes ? promise_bytes : UNKNOWN));
}

/* Where the whole status is cheap it is used, since it is fresher and follows nested leases too. */
static bool copy_from_status(json_t *object, const char *list, const char *keys)
{
    auto_json json_t *status = NULL;
    const char *key;
    json_t *value;
    status_describe(&status, NULL);
    for_each_element(entry, json_object_get(status, list)) {
        if (!field_is(entry, "id", field_text(object, "id")))
            continue;
        json_object_foreach(entry, key, value)
            if (text_lists(keys, key))
                json_put(object, key, json_incref(value));
        return true;
    }
    return false;
}

static void put_wait(json_t *object, const struct node *node, const struct control *control)
{
    struct wait_status status = {.starts_by_ns = NEVER};
    bool has_published = outlook_read(control->file.fd, &control->head, &status);
    json_put(object, "reason", json_text(status.reason));
    json_put(object, "starts_by_ms", json_moment(status.starts_by_ns));
    bool is_fresh = !(has_published && crowd_is_large(&node->folder)) &&
                    copy_from_status(object, "queue", "reason,starts_by_ms");
    json_put(object, "reason_ms",
             json_integer(is_fresh ? epoch_ms(now_ns()) : control->file.last_seen_ms));
}

/* The most that the lease's process and its descendants have on one of its GPUs. */
static int64_t measure_bytes(struct node *node, const struct record *record, uid_t uid)
{
    if (!record_is_local(&record->head) || record->head.flags & RECORD_IS_HOLD ||
        (!reading_is_within(node->reading, OLDEST_READING_NS) && node_read(node, false, NULL) < 0))
        return UNKNOWN;
    int64_t bytes[MAX_GPUS] = {0}, most_bytes = 0;
    for (int u = 0; u < node->reading->use_count; u++) {
        const struct use *use = &reading_uses(node->reading)[u];
        if (!reading_descends(node->reading, use->process, record->head.pid, uid) ||
            !record_find_gpu(record, node->reading->gpus[use->gpu].uuid))
            continue;
        if (use->bytes == UNKNOWN)
            return UNKNOWN;
        bytes[use->gpu] += use->bytes;
        most_bytes = MAX(most_bytes, bytes[use->gpu]);
    }
    return most_bytes;
}

static void put_memory(json_t *object, struct node *node, const struct record *record,
                       const struct record_file *file)
{
    struct usage_summary usage = usage_summarize(file->fd);
    bool is_counted = usage.contexts && !(usage.flags & USAGE_UNCOUNTED);
    json_put(object, "peak_bytes",
             json_known(usage.head.peak_bytes ? usage.head.peak_bytes : UNKNOWN));
    if (crowd_is_large(&node->folder) ||
        !copy_from_status(object, "leases", "used_bytes,peak_bytes"))
        json_put(object, "used_bytes",
                 json_known(is_counted ? usage.bytes : measure_bytes(node, record, file->uid)));
}

static void put_grant(json_t *object, const struct record *record)
{
    json_t *gpus = json_array();
    for (int i = 0; i < record->head.gpu_count; i++)
        json_array_append_new(gpus, json_text(record->gpus[i].uuid));
    json_put(object, "gpus", gpus);
    json_put(object, "started_ms", json_moment(record->head.started_ns));
    json_put(object, "ends_ms", json_moment(record->head.ends_ns));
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
    put_request(object, &record);
    if (!is_held) {
        put_wait(object, node, control);
        return;
    }
    put_grant(object, &record);
    put_memory(object, node, &record, &control->file);
}
