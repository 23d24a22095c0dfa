/* One line of the history, which anyone may have written. */
#pragma once

#include "base/json.h"
#include "state/history.h"

#define HISTORY_LINE_SIZE 16384 /* no true line is as long */

struct history_line {
    uint64_t id;
    uid_t uid;
    uint64_t parent; /* or 0 */
    bool is_nested, is_share;
    enum outcome_kind outcome;
    int64_t status, vram_bytes, peak_bytes; /* each may be UNKNOWN */
    int64_t queued_ms, started_ms;
    int64_t ended_ms;     /* UNKNOWN if the lease was lost */
    int64_t last_seen_ms; /* its end; if it was lost, when it was last known to be alive */
    int64_t parked_ms;    /* of the time from its start to that */
    int gpu_count;
    char label[LABEL_SIZE];
    char gpus[MAX_GPUS][UUID_SIZE];
};

enum line_kind {
    LINE_GOOD,
    LINE_BLANK,
    LINE_DAMAGED,
    LINE_NEWER, /* of a later format */
};

/* The text need not end with a zero byte. In a good line, the strings are clean, the times are in
 * order, and no number is negative or absurd. `last` is as for json_lines_parse. */
enum line_kind history_parse_line(const char *text, size_t size, json_t **last,
                                  struct history_line *line);

/* It exited with an error, was killed, ran out of time or was lost. */
static inline bool history_line_failed(const struct history_line *line)
{
    return line->outcome == OUTCOME_EXITED
               ? line->status != 0
               : line->outcome != OUTCOME_RELEASED && line->outcome != OUTCOME_CANCELLED;
}
