/* What is known of each task, in twelve bytes.
 *
 * A task's key comes from its command and from how many equal ones precede it, so that it stays the
 * same when other lines are added, removed or moved. Keys are stored: never change how they are
 * made without raising RESULTS_FORMAT. */
#pragma once

#include "base/base.h"

/* In rising order of finality. */
enum task_state {
    TASK_UNFINISHED,
    TASK_KILLED, /* a failure, but one that --resume runs again */
    TASK_FAILED,
    TASK_SUCCEEDED,
    TASK_STATES
};

static inline bool task_has_failed(enum task_state state)
{
    return state == TASK_FAILED || state == TASK_KILLED;
}

struct __attribute__((packed)) task_table_entry {
    uint64_t key;
    int copies : 28;    /* of the command so far, in the entry of its first task */
    int state : 3;      /* an enum task_state */
    bool is_listed : 1; /* among this batch's tasks, rather than only in its logs */
};

/* Starts as all zeros. Running out of memory ends the process, which loses no result. */
struct task_table {
    struct task_table_entry *entries;
    size_t size, used;
    int listed, counts[TASK_STATES]; /* of the listed tasks */
};

static inline int task_table_count_failed(const struct task_table *task_table)
{
    return task_table->counts[TASK_FAILED] + task_table->counts[TASK_KILLED];
}

uint64_t task_table_hash(const char *text);

/* The key of the list's next task, which has this command. */
uint64_t task_table_next_key(struct task_table *task_table, const char *command);

/* Prepares for another pass over the list. */
void task_table_rewind(struct task_table *task_table);

/* Makes the task count. */
void task_table_list(struct task_table *task_table, uint64_t key);

struct task_table_entry task_table_get(const struct task_table *task_table, uint64_t key);
void task_table_set(struct task_table *task_table, uint64_t key, enum task_state state);
