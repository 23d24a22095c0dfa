/* A record is one request or lease: a small file, named by its id, that only its owner and root
 * write. It is alive exactly while the kernel holds its owner's lock on it. fstat says whose it is.
 */
#pragma once

#include "os/proc.h"
#include "policy/rules.h"

#include <sys/stat.h>

#define NOTE_SIZE 96

enum record_kind {
    RECORD_WAITING = 1, /* its GPUs are the pool */
    RECORD_HELD,
    RECORD_IDLE, /* no lease: the process may keep an idle context on its GPUs */
};

enum record_flags {
    RECORD_HAS_KEEPER = 1,        /* its process ends the job when it is cancelled */
    RECORD_IS_HOLD = 2,           /* it has no command */
    RECORD_LOGGED = 4,            /* it is in the history already */
    RECORD_IS_AUTO = 8,           /* the hook took it for a program under `auto` */
    RECORD_TIMED_OUT = 16,        /* its holder has been sent SIGTERM for the time limit */
    RECORD_HAS_HOOK = 32,         /* its processes are given the hook */
    RECORD_LASTS_UNTIL_EXIT = 64, /* use() took it, so it lasts until its process ends */
    RECORD_PREEMPTIBLE = 128,
    RECORD_MAY_PREEMPT = 256,    /* its version knows that a parked lease holds nothing */
    RECORD_RESUMES = 512,        /* it stands for the parked lease whose id is its note */
    RECORD_TAKES_CHANGES = 1024, /* it answers CONTROL_SET, which version 0.1 does not */
    RECORD_GROWS = 2048,         /* its promise is in its usage table, once it has grown */
    RECORD_EXTENDS = 4096,       /* it asks for more memory for the lease whose id is its note */
    RECORD_CAN_RERUN = 8192,     /* batch or submit would run its job again */
    RECORD_REPUBLISHED = 16384,  /* it was deleted, and the job's hooks have the old usage table */
};

struct record_head {
    uint64_t checksum; /* of all that follows, up to the last GPU */
    uint64_t id;
    uint64_t parent; /* the lease that it is nested in, or 0 */
    uint64_t request_class;
    int32_t kind, flags;
    struct terms terms;
    struct reservation reservation;
    int64_t arrived_ns, started_ns;
    int64_t ends_ns; /* may be NEVER; a waiter has its time limit here, and started_ns 0 */
    uint64_t pid_namespace;
    int32_t pid; /* this process and its descendants are the job. Never signalled */
    int32_t gpu_count;
    char label[LABEL_SIZE];
    char note[NOTE_SIZE]; /* for status, such as what a finished job has left running */
};

struct record_gpu {
    char uuid[UUID_SIZE];
    int64_t usable_bytes;
    int32_t has_context;
    int32_t ordinal; /* in the owner's process; -1 if it has no use for one */
};

struct record {
    struct record_head head;
    struct record_gpu gpus[MAX_GPUS];
};

/* The record must have room for it. */
struct record_gpu *record_add_gpu(struct record *record, const struct gpu *gpu);
const struct record_gpu *record_find_gpu(const struct record *record,
                                         const char *uuid); /* or NULL */

/* Makes and locks the file. Returns its descriptor, or -1; EEXIST means that the id is taken. */
int record_create(int dir, struct record *record);

bool record_write(int fd, struct record *record);

/* Notes that the record is alive now, so that the history has the time of a lease whose holder is
 * killed. Only its owner and root can. */
static inline void record_touch(int fd)
{
    futimens(fd, NULL);
}

/* Checks bytes that anyone may have written, and cleans the text in them. */
bool record_check(struct record *record, size_t size);

enum record_state {
    RECORD_LIVE,
    RECORD_DEAD, /* intact, but nobody holds its lock */
    RECORD_JUNK, /* neither intact nor locked */
    RECORD_ABSENT,
    RECORD_UNREADABLE, /* locked or closed to us, and damaged or not yet written */
    RECORD_FAILED,     /* see errno */
};

struct record_file {
    int fd; /* while it is open, a dead record cannot come alive */
    uid_t uid;
    mode_t mode;          /* it carries the control channel's requests */
    int64_t last_seen_ms; /* its time of modification: see record_touch */
    int64_t size;
};

/* The caller closes file->fd. */
enum record_state record_read(int dir, uint64_t id, struct record *record,
                              struct record_file *file);

/* Whether the file has been removed, or nobody holds its lock. Not for the descriptor that does. */
bool record_has_ended(int fd);

/* For the owner: rewrites its own file if that has been damaged. */
void record_repair(int fd, struct record *record);

/* Whether the record's PID means the same to this process as to its owner. */
static inline bool record_is_local(const struct record_head *head)
{
    return head->pid_namespace == proc_pid_namespace();
}

/* The time limit of a waiter or a lease, or NEVER. */
static inline int64_t record_limit_ns(const struct record_head *head)
{
    return head->ends_ns == NEVER ? NEVER : MAX(head->ends_ns - head->started_ns, 0);
}

void record_unlink(int dir, uint64_t id);
