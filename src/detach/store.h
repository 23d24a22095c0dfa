/* The store of a user's detached jobs. docs/detached.md describes the files.
 *
 * A job's file is locked from before it appears until its result is in it. One that is unlocked and
 * has no result was interrupted, unless it belongs to another machine that shares this home. */
#pragma once

#include "base/json.h"
#include "detach/spec.h"
#include "lease/change.h"

#include <limits.h>

#define STORE_FORMAT 1

struct store {
    char path[PATH_MAX];
    int root, unfinished, finished; /* -1 if there is no store yet */
};

#define STORE_CLOSED ((struct store){.root = -1, .unfinished = -1, .finished = -1})
#define auto_store __attribute__((cleanup(store_close)))

enum job_state {
    JOB_PENDING, /* until the jobs that it comes after have succeeded */
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_INTERRUPTED,
    JOB_ELSEWHERE, /* unfinished, and another machine's */
    JOB_SUCCEEDED, /* this and the rest are results */
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_SKIPPED,
};

extern const char *const job_state_names[];

struct stored_job {
    uint64_t id;
    int fd;
    enum job_state state;
    int status; /* as a shell would give it; UNKNOWN until there is a result */
    int64_t submitted_us;
    off_t changed_size; /* of the file, when a change was last passed on */
    char label[LABEL_SIZE];
    char host[HOST_NAME_MAX + 1];
};

#define JOB_CLOSED ((struct stored_job){.fd = -1})
#define auto_job __attribute__((cleanup(stored_close)))

static inline bool stored_is_live(const struct stored_job *job)
{
    return job->state <= JOB_RUNNING;
}

static inline bool stored_has_result(const struct stored_job *job)
{
    return job->state >= JOB_SUCCEEDED;
}

int store_open(struct store *store, bool create, struct gpulease_error *error);
void store_close(struct store *store);

/* Reports errno. `doing` completes "cannot ... PATH". */
int store_fail(const struct store *store, const char *doing, struct gpulease_error *error);

/* Opens and reads a job. GPULEASE_INVALID means that there is none. */
int stored_open(const struct store *store, uint64_t id, struct stored_job *job,
                struct gpulease_error *error);
void stored_close(struct stored_job *job);

/* Sleeps until the job's lock is free, and reads it again. */
void stored_await(struct stored_job *job);

/* A lock cannot be polled, so this forks a child that waits for it. *ended becomes readable then.
 * Returns the child, for child_kill; or -1. */
pid_t stored_watch(const struct stored_job *job, int *ended);

/* Takes the lock of a job that has ended, and reads it again. Fails if it has not. */
bool stored_lock(struct stored_job *job);

/* Makes and locks a new job's file, which stays out of sight until stored_publish. */
int stored_create(const struct store *store, struct stored_job *job, const struct spec *spec,
                  struct gpulease_error *error);

/* Makes a created or seized job this machine's, and lists it as unfinished. */
int stored_publish(const struct store *store, struct stored_job *job, enum job_state state,
                   struct gpulease_error *error);

/* Makes a published job outlast a power cut. */
void stored_sync(const struct store *store, const struct stored_job *job);

/* For the lock's holder. */
bool stored_advance(struct stored_job *job, enum job_state state);
void stored_finish(const struct store *store, struct stored_job *job, enum job_state state,
                   int status);
void stored_remove(const struct store *store, const struct stored_job *job);

/* Notes that whatever ends the job now is a cancellation. */
void stored_cancel(const struct stored_job *job);
bool stored_is_cancelled(const struct stored_job *job);

/* Appends to the recipe what `set` has changed, and marks the file with CONTROL_SET. */
bool stored_add_change(const struct stored_job *job, const struct change *change);

/* The recipe's present time, priority and label. Returns false if the file has no such mark. */
bool stored_read_change(const struct stored_job *job, struct change *change);

/* Applies that to a lease of the job, if the lease is new or the recipe has grown since. */
void stored_pass_on_change(struct stored_job *job, struct lease *lease, bool is_new);

/* Tells a detached batch its own id. */
#define BATCH_VARIABLE "GPULEASE_BATCH"

struct word stored_progress_name(uint64_t id);
json_t *stored_read_progress(const struct store *store, uint64_t id); /* null if there is none */

struct word stored_log_name(uint64_t id);
int stored_open_log(const struct store *store, uint64_t id, int flags);

/* The caller frees spec->bytes. Fails if it is damaged. */
bool stored_read_spec(const struct stored_job *job, struct spec *spec);
