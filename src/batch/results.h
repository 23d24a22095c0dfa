/* The JSON Lines log of results: a line for each attempt, as docs/batch.md describes it. */
#pragma once

#include "batch/logs.h"
#include "batch/task.h"
#include "batch/task_table.h"

#define RESULTS_FORMAT 1

enum ending {
    ENDING_INTERRUPTED, /* the batch was stopped */
    ENDING_RETRIED,     /* it failed, and has another attempt */
    ENDING_KILLED,      /* by someone or something outside */
    ENDING_CANCELLED,
    ENDING_TIMED_OUT,
    ENDING_FAILED,
    ENDING_OK
};

enum task_state ending_state(enum ending ending);

struct result {
    struct task task;
    enum ending ending;
    int status; /* as waitpid's */
    struct word log;

    /* Written, but not read back. */
    int attempt;
    int64_t started_ns;
    uint64_t lease;
    char *uuids; /* comma-separated */
};

/* One write, and no fsync. Returns false with errno. */
bool results_append(const struct logs *logs, const struct result *result);

/* How far each of a run's files has been read. Starts as all zeros. */
struct results_cursor {
    int count;
    struct results_file {
        struct word name;
        off_t offset;
    } * files;
};

/* The result's command lasts for the call. */
typedef void results_visitor(const struct result *result, void *context);

/* Visits what has been added since, skipping damaged lines. Returns 0, or an exit status having
 * said why. */
int results_read(const struct logs *logs, struct results_cursor *cursor, results_visitor *visit,
                 void *context);
