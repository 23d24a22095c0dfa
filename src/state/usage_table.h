/* The usage table: what each process of a job has on the GPUs, as its hook has counted it.
 *
 * It lies in the lease's record file, past the record, so it needs no file of its own: only the
 * lease's user can write it, anyone can read it, and it goes when the lease does. Writers map it.
 *
 * Each process has a slot for each GPU, which only it writes. A slot counts for as long as the
 * kernel holds a lock on its byte of the file. So a process that is killed gives its part back by
 * dying, and there is no mutex that it could leave locked. */
#pragma once

#include "base/clock.h"
#include "policy/request.h"
#include "state/folder.h"

#include <stdatomic.h>

#define USAGE_OFFSET 4608
#define MAX_USAGE_SLOTS 2048

enum usage_event {
    USAGE_MET_LIMIT = 1,  /* an allocation was refused */
    USAGE_REDIRECTED = 2, /* a process asked for GPUs outside the lease, and was kept inside */
    /* The keeper finds these, where the hook could not prevent them. */
    USAGE_OVERRAN = 4,
    USAGE_STRAYED = 8,
    USAGE_PREEMPTED = 16, /* it was ended for a waiter */
    USAGE_OUTGREW = 32,   /* it and all its neighbours waited for memory, and it is to run again */
};

/* state/parking.h has the protocol. */
struct parking {
    _Atomic uint32_t
        phase; /* enum parking_state in the lowest byte, and above it a count of changes */
    _Atomic uint32_t wakeups;   /* a futex */
    _Atomic uint32_t count;     /* how often the job has been parked */
    _Atomic uint32_t cause;     /* enum park_cause */
    _Atomic uint64_t waiter;    /* for whom; or 0 */
    _Atomic uint32_t is_wanted; /* the parked job asks for its GPU again */
    _Atomic uint32_t refusal;   /* enum parking_obstacle: why the last try failed, */
    _Atomic int64_t refused_ns; /* and when */
    _Atomic int64_t changed_ns; /* when the state last changed */
    _Atomic int64_t resumed_ns;
    _Atomic int64_t parked_ns; /* in all, but for the present time */

    /* What the lease's monitor publishes for the rules. */
    _Atomic int64_t watched_ns;    /* when it last did */
    _Atomic int64_t idle_limit_ns; /* 0 if there is none */
    _Atomic int64_t bytes;
    _Atomic uint32_t obstacle;  /* enum parking_obstacle */
    _Atomic uint32_t is_ending; /* it could not be parked, and has had SIGTERM */
};

struct usage_head {
    _Atomic uint32_t slot_count; /* how many have ever been taken */
    _Atomic uint32_t events;     /* enum usage_event */
    _Atomic int64_t peak_bytes;  /* the most on any one GPU */
    _Atomic int64_t active_ns;   /* the last CUDA call */
    struct parking parking;
    /* For --vram auto. */
    _Atomic int64_t promise_bytes; /* 0 until it has grown */
    _Atomic int64_t wanted_bytes;  /* the promise that it last had to wait for, */
    _Atomic int64_t short_ns;      /* and when it was last seen waiting; 0 once it has it */
    char reserved[112];
};

enum usage_flag {
    USAGE_UNCOUNTED = 1,   /* the hook does not recognise the driver */
    USAGE_CANNOT_PARK = 2, /* the driver has no calls for that */
    USAGE_SHARES_MEMORY = 4,
    USAGE_MANAGED_MEMORY = 8,
};

struct usage_slot {
    _Atomic int64_t bytes;
    _Atomic int32_t gpu;    /* its place in the record */
    _Atomic uint32_t flags; /* enum usage_flag */
    _Atomic uint32_t stage; /* enum parking_stage */
    char reserved[44];
};

struct usage_table {
    int fd;
    struct usage_head *head; /* NULL unless it is mapped */
    struct usage_slot *slots;
    int own_end; /* one past the last slot that this process has taken */
};

/* Opens the lease's record again, for writing, and maps its table. */
bool usage_table_open(struct usage_table *table, const struct folder *folder, uint64_t id);
/* The same for a record that is open already, and may have been deleted. */
bool usage_table_reopen(struct usage_table *table, int record_fd);
void usage_table_close(struct usage_table *table);

/* Call it before using a table after a pause. If its owner has cut the file short meanwhile, this
 * makes it long enough again, since touching the table would otherwise raise SIGBUS. */
void usage_table_mend(const struct usage_table *table);

/* Returns NULL if the disk is full, or with E2BIG if the table is. The slot is taken until the
 * table is closed. */
struct usage_slot *usage_table_take_slot(struct usage_table *table, int gpu);

int usage_table_count_slots(const struct usage_table *table); /* live or not */

/* The sum of the live slots for one GPU. */
int64_t usage_table_bytes(const struct usage_table *table, int gpu);

bool usage_slot_is_live(int fd, int slot);

/* A forked child keeps its parent's slot live, but has no thread that could park it. So that thread
 * holds a second lock, through the descriptor that this returns, and which a child must close. */
int usage_table_attend(const struct usage_table *table, const struct usage_slot *slot);
bool usage_slot_is_attended(int fd, int slot);

/* Makes the terms of a lease promise what they have grown to. */
static inline void usage_apply_growth(const struct usage_head *head, struct terms *terms)
{
    int64_t bytes = head->promise_bytes;
    terms->vram_bytes = MAX(terms->vram_bytes, bytes);
}

/* Whether the job waits for its promise to grow. It says so several times a second. */
static inline bool usage_is_short(const struct usage_head *head)
{
    return head->short_ns && now_ns() - head->short_ns < 2 * SECOND;
}

struct usage_summary {
    struct usage_head head;
    int contexts;   /* live slots with memory */
    uint32_t flags; /* of all live slots */
    int64_t bytes;  /* the most on any one GPU */
};

/* For any reader of a record. What they give is within bounds, whoever wrote the file, and all zero
 * if no hook has been there. */
struct usage_head usage_read_head(int fd);
struct usage_summary usage_summarize(int fd);
