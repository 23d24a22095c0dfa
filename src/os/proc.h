/* What /proc says about processes and the machine. */
#pragma once

#include "base/text.h"

#define MAX_DEPTH 256 /* of a tree of processes */

enum process_state {
    PROCESS_RUNS,
    PROCESS_HIDDEN, /* another user's, and /proc does not show it */
    PROCESS_GONE,   /* dead, dying, or not in this PID namespace */
};

struct process {
    int32_t pid;
    int32_t inner_pid; /* as the process itself knows it */
    int32_t parent_pid;
    int32_t parent; /* its place in a reading; -1 if it has none */
    uint32_t uid;   /* effective */
    int32_t state;
    char name[24]; /* as the kernel has it: at most 15 bytes, and not cleaned */
};

/* A process of root's may have changed its user, and a hidden one's cannot be told. */
static inline bool process_may_belong_to(const struct process *process, uid_t uid)
{
    return process->uid == uid || uid == 0 || process->state == PROCESS_HIDDEN;
}

struct process proc_describe(pid_t pid);
bool proc_is_stopped(pid_t pid);
bool proc_or_parent_is_stopped(pid_t pid);
bool proc_was_started_with(pid_t pid, const char *prefix); /* such as "NAME=" */
bool proc_has_mapped(pid_t pid, const char *file);         /* any part of its path */

/* Calls `visit` for every descendant of this process, parents first. */
void proc_visit_descendants(void (*visit)(pid_t pid, void *context), void *context);
void proc_signal_descendants(int number);

/* Identifies this process's PID namespace. */
uint64_t proc_pid_namespace(void);

/* Differs between processes to which the driver might answer differently. */
uint64_t proc_driver_view(void);

/* "" if /proc is not mounted. */
const char *proc_boot_id(void);

bool proc_host_memory(int64_t *total_bytes, int64_t *available_bytes);

/* The number after `key` in a text, or UNKNOWN. */
int64_t number_after(const char *text, const char *key);

/* A user's name, or else their number. */
struct word user_name(uid_t uid);

const char *host_name(void); /* cleaned */
