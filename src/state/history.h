/* The history: a line of JSON for each finished lease, in a file for each user. */
#pragma once

#include "state/folder.h"
#include "state/record.h"

#define HISTORY_FORMAT 1

/* How a lease ended. */
struct outcome {
    enum outcome_kind {
        OUTCOME_RELEASED,  /* by the library, or at the end of a hold */
        OUTCOME_EXITED,    /* `status` is the job's exit status */
        OUTCOME_SIGNALLED, /* `status` is the signal */
        OUTCOME_TIMED_OUT,
        OUTCOME_CANCELLED,
        OUTCOME_LOST, /* its holder was killed */
    } kind;
    int status;
    int64_t peak_bytes;                  /* the most seen on one GPU; 0 if never measured */
    int64_t promise_bytes, wanted_bytes; /* as in the usage table */
    int64_t parked_ns;
    uint32_t events;      /* enum usage_event */
    int64_t last_seen_ms; /* if it was found dead: when it was last known to be alive. Else 0 */
};

/* Adds what the hook has noted in the record's file. */
void outcome_add_usage(struct outcome *outcome, int record_fd);

extern const char *const outcome_names[]; /* as the history spells them */

static inline struct word history_file_name(void)
{
    return word_of("history-%u.jsonl", geteuid());
}

/* Appends to the caller's file, also for another user's lease that the caller found dead.
 * Failure is ignored: a full disk must not keep a GPU from being released. */
void history_append(const struct folder *folder, const struct record *record, uid_t uid,
                    const struct outcome *outcome);
