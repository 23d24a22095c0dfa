#include "state/history_line.h"

#include "state/json_lines.h"

#define LARGEST_NUMBER INT64_C(999999999999999) /* a petabyte, or the year 33658 */

/* A missing or null field is UNKNOWN. */
static bool read_number(const json_t *object, const char *key, int64_t *number)
{
    const json_t *value = json_object_get(object, key);
    *number = json_is_integer(value) ? json_integer_value(value) : UNKNOWN;
    return json_is_integer(value) ? *number >= 0 && *number <= LARGEST_NUMBER
                                  : !value || json_is_null(value);
}

/* A missing or null field is "". */
static bool read_text(const json_t *value, char *text, size_t size)
{
    text_clean(text, size, json_is_string(value) ? json_string_value(value) : "");
    return !value || json_is_string(value) || json_is_null(value);
}

static bool read_fields(const json_t *object, struct history_line *line)
{
    const json_t *gpus = json_object_get(object, "gpus"), *share = json_object_get(object, "share");
    int64_t uid;
    if (!read_number(object, "uid", &uid) || uid == UNKNOWN || uid >= SOMEONE ||
        !read_number(object, "status", &line->status) || line->status > 255 ||
        !read_number(object, "vram_bytes", &line->vram_bytes) ||
        !read_number(object, "peak_bytes", &line->peak_bytes) ||
        !read_number(object, "queued_ms", &line->queued_ms) ||
        !read_number(object, "started_ms", &line->started_ms) ||
        !read_number(object, "ended_ms", &line->ended_ms) ||
        !read_number(object, "last_seen_ms", &line->last_seen_ms) ||
        !read_number(object, "parked_ms", &line->parked_ms) ||
        !read_text(json_object_get(object, "label"), line->label, sizeof line->label) ||
        json_array_size(gpus) > MAX_GPUS || (share && !json_is_boolean(share)))
        return false;
    line->id = id_parse(field_text(object, "id"));
    line->uid = (uid_t)uid;
    line->parent = id_parse(field_text(object, "parent"));
    line->is_nested = *field_text(object, "parent");
    line->is_share = json_is_true(share);
    line->gpu_count = 0;
    for_each_element(uuid, gpus)
        if (!read_text(uuid, line->gpus[line->gpu_count++], UUID_SIZE))
            return false;
    for (line->outcome = 0; line->outcome <= OUTCOME_LOST; line->outcome++)
        if (field_is(object, "outcome", outcome_names[line->outcome]))
            return line->id && line->gpu_count;
    return false;
}

/* The three times are converted to the wall clock one by one, and may be rounded apart. */
static bool order_times(struct history_line *line)
{
    bool is_lost = line->outcome == OUTCOME_LOST;
    if (line->queued_ms == UNKNOWN || line->started_ms == UNKNOWN ||
        (!is_lost && line->ended_ms < MAX(line->started_ms - 1, 0)))
        return false;
    line->queued_ms = MIN(line->queued_ms, line->started_ms);
    line->ended_ms = is_lost ? UNKNOWN : MAX(line->ended_ms, line->started_ms);
    line->last_seen_ms = is_lost ? MAX(line->last_seen_ms, line->started_ms) : line->ended_ms;
    line->parked_ms = MIN(MAX(line->parked_ms, 0), line->last_seen_ms - line->started_ms);
    return true;
}

enum line_kind history_parse_line(const char *text, size_t size, json_t **last,
                                  struct history_line *line)
{
    static const char byte_order_mark[3] = "\xef\xbb\xbf";
    size_t skipped =
        size >= sizeof byte_order_mark && !memcmp(text, byte_order_mark, sizeof byte_order_mark)
            ? sizeof byte_order_mark
            : 0;
    while (skipped < size && text[skipped] && strchr(" \t\r", text[skipped]))
        skipped++;
    if (skipped == size)
        return LINE_BLANK;
    json_lines_parse(last, text + skipped, size - skipped);
    const json_t *object = *last;
    int64_t version = field_number(object, "v");
    if (version > HISTORY_FORMAT)
        return LINE_NEWER;
    return version == HISTORY_FORMAT && read_fields(object, line) && order_times(line)
               ? LINE_GOOD
               : LINE_DAMAGED;
}
