#include "state/history.h"

#include "base/json.h"
#include "state/parking.h"

const char *const outcome_names[] = {
    [OUTCOME_RELEASED] = "released",   [OUTCOME_EXITED] = "exited",
    [OUTCOME_SIGNALLED] = "signalled", [OUTCOME_TIMED_OUT] = "timed_out",
    [OUTCOME_CANCELLED] = "cancelled", [OUTCOME_LOST] = "lost",
};

void outcome_add_usage(struct outcome *outcome, int record_fd)
{
    struct usage_head head = usage_read_head(record_fd);
    outcome->peak_bytes = MAX(outcome->peak_bytes, head.peak_bytes);
    outcome->events |= head.events;
    outcome->promise_bytes = head.promise_bytes;
    outcome->wanted_bytes = head.wanted_bytes;
    int64_t ago_ns = outcome->last_seen_ms
                         ? MAX(epoch_ms(now_ns()) - outcome->last_seen_ms, 0) * MILLISECOND
                         : 0;
    outcome->parked_ns = parking_total_ns(&head.parking, now_ns() - MIN(ago_ns, now_ns()));
}

static json_t *describe(const struct record *record, uid_t uid, const struct outcome *outcome)
{
    const struct record_head *head = &record->head;
    json_t *gpus = json_array();
    for (int i = 0; i < head->gpu_count; i++)
        json_array_append_new(gpus, json_string(record->gpus[i].uuid));
    int64_t promise_bytes =
        terms_promise(&head->terms, &(struct gpu){.usable_bytes = record->gpus[0].usable_bytes});
    promise_bytes = MAX(promise_bytes, outcome->promise_bytes);
    bool has_status = outcome->kind == OUTCOME_EXITED || outcome->kind == OUTCOME_SIGNALLED;
    int64_t started_ms = epoch_ms(head->started_ns), ended_ms = epoch_ms(now_ns());
    if (outcome->last_seen_ms)
        ended_ms = MAX(started_ms, MIN(outcome->last_seen_ms, ended_ms));

    json_t *line = json_object();
    json_put(line, "v", json_integer(HISTORY_FORMAT));
    json_put(line, "id", json_id(head->id));
    json_put(line, "parent", json_id(head->parent));
    json_put(line, "uid", json_integer(uid));
    json_put(line, "label", json_text(head->label));
    json_put(line, "gpus", gpus);
    json_put(line, "share", json_boolean(head->terms.share));
    json_put(line, "vram_bytes", json_known(promise_bytes ? promise_bytes : UNKNOWN));
    json_put(line, "peak_bytes", json_known(outcome->peak_bytes ? outcome->peak_bytes : UNKNOWN));
    json_put(line, "met_limit", json_boolean(outcome->events & USAGE_MET_LIMIT));
    json_put(line, "overran", json_boolean(outcome->events & USAGE_OVERRAN));
    json_put(line, "strayed", json_boolean(outcome->events & (USAGE_REDIRECTED | USAGE_STRAYED)));
    json_put(line, "preempted", json_boolean(outcome->events & USAGE_PREEMPTED));
    json_put(line, "parked_ms", json_integer(outcome->parked_ns / MILLISECOND));
    json_put(line, "queued_ms", json_integer(epoch_ms(head->arrived_ns)));
    json_put(line, "started_ms", json_integer(started_ms));
    json_put(line, "ended_ms", json_known(outcome->kind == OUTCOME_LOST ? UNKNOWN : ended_ms));
    if (outcome->kind == OUTCOME_LOST)
        json_put(line, "last_seen_ms", json_integer(ended_ms));
    json_put(line, "outcome", json_string(outcome_names[outcome->kind]));
    json_put(line, "status", json_known(has_status ? outcome->status : UNKNOWN));
    return line;
}

void history_append(const struct folder *folder, const struct record *record, uid_t uid,
                    const struct outcome *outcome)
{
    char text[4096 + MAX_GPUS * UUID_SIZE], last = '\n';
    struct stat status;
    auto_close int fd =
        folder_open_own(folder->root, history_file_name().text, O_RDWR | O_APPEND, 0644, &status);
    auto_json json_t *line = describe(record, uid, outcome);
    size_t size = json_dumpb(line, text + 1, sizeof text - 2, JSON_COMPACT);
    if (fd < 0 || !size || size > sizeof text - 2)
        return;
    text[0] = text[size + 1] = '\n';
    /* A torn last line must not swallow this one. */
    bool torn = status.st_size && pread(fd, &last, 1, status.st_size - 1) == 1 && last != '\n';
    (void)!write(fd, text + !torn, size + 1 + torn);
}
