/* Who gets which GPU: a pure function of the world, with no I/O and no clock of its own.
 * Every participant runs it, grants only to itself, and shows its answer as the reason. */
#pragma once

#include "base/clock.h"
#include "policy/request.h"

#define NO_LIMIT INT16_MAX
#define SOMEONE ((uid_t)-1) /* a user who cannot be told, or several */

/* What a process that has released its lease may keep without making the GPU busy. */
#define IDLE_CONTEXT_BYTES GIB

/* For how long a GPU is left to the waiter for which it was vacated. That may need other GPUs too,
 * whose jobs take longer to leave. */
#define VACATED_NS (30 * SECOND)

/* The machine's settings, as far as the rules read them. */
struct policy {
    int64_t keep_ns;
    int leave_free;    /* GPUs that no lease may take, whichever they are */
    int most_per_user; /* GPUs; NO_LIMIT if there is none */
    bool preempts_fairly;
    int64_t min_run_ns;
};

/* What is on a GPU besides the promises of its leases. */
struct gpu_usage {
    int outsiders; /* processes that count as outside use */
    uid_t outsider_uid;
    bool unexplained;      /* too much memory has no visible owner */
    bool is_all_seen;      /* no process is hidden, so that memory will not grow */
    bool ending;           /* a listed process is dead or unseen: its memory is not back yet */
    int64_t outside_bytes; /* taken by anything but a lease */
    int64_t idle_bytes;    /* of that, by the contexts of processes that have released a lease */
    uid_t idle_uids[4];    /* the first of those processes' users */
    int idle_uid_count;
    int started_shares;        /* those past their start-up, whose work shows in the utilisation */
    int64_t excess_bytes;      /* taken by leases beyond their promises */
    int64_t cooldown_until_ns; /* closed until then to all but cooldown_uid */
    uid_t cooldown_uid;
};

/* A waiter's history of reserving. Its owner stores it, and so publishes it. */
struct reservation {
    int64_t since_ns;  /* when the present round began; 0 if it has not */
    int64_t passed_ns; /* when it last began to let others pass */
    int64_t round;     /* a round lasts keep << round */
};

enum park_cause {
    CAUSE_NONE,
    /* In the order in which victims are taken. */
    CAUSE_UNDER_WAY, /* it is giving up its GPU already */
    CAUSE_IDLE,
    CAUSE_PREEMPTIBLE,
    CAUSE_GROWTH,
    CAUSE_FAIR,
    CAUSE_OWNER, /* `gpulease park`, which is not the rules' doing */
};

/* What a lease would do if the rules wanted its GPUs for a waiter. */
struct yielding {
    enum {
        YIELDS_NEVER,
        YIELDS_BY_PARKING,
        YIELDS_BY_ENDING, /* it is preemptible, and cannot be parked */
        YIELDS_ALREADY
    } how;
    bool is_preemptible;
    bool grows;         /* and could not be run again */
    int64_t idle_at_ns; /* when it counts as idle, if it does nothing until then; 0: never */
    int64_t resumed_ns; /* when it last started to run */
    int64_t bytes;      /* on the GPU */
};

/* A parked lease is no holder. */
struct holder { // NOLINT(clang-analyzer-optin.performance.Padding): in the order of meaning
    uid_t uid;
    struct terms terms;
    gpuset gpus;
    int64_t started_ns;
    uint64_t id;
    struct yielding yielding;
    /* The rules' verdict. */
    enum park_cause cause;
    const struct waiter *yields_to;
};

enum obstacle {
    NO_OBSTACLE,
    /* Of gpulease's own making. */
    OBSTACLE_LEASED,
    OBSTACLE_FULL,
    OBSTACLE_MEMORY,
    OBSTACLE_RESERVED,
    OBSTACLE_UNRECORDED,
    OBSTACLE_DRAINED,
    OBSTACLE_USER_LIMIT,
    OBSTACLE_LEAVE_FREE,
    /* From the driver's reading. */
    OBSTACLE_OUTSIDER,
    OBSTACLE_UNEXPLAINED,
    OBSTACLE_ENDING,
    OBSTACLE_COOLDOWN,
    OBSTACLE_CONTEXTS,
    OBSTACLE_COUNT
};

struct verdict {
    enum {
        VERDICT_WAIT,
        VERDICT_START,
        VERDICT_PREEMPT, /* it starts once the holders that yield to it have left */
        VERDICT_RESERVE,
        VERDICT_PASS,
        VERDICT_UNRESPONSIVE
    } kind;
    gpuset gpus;                    /* to start on, now or then; or reserved */
    gpuset blocked[OBSTACLE_COUNT]; /* its pool, by what stands in the way */
    int needs;                      /* GPUs */
    int turn;                       /* how many waiters were considered before it */
    int behind;                     /* how many of those ask for the same and still wait */
    bool polls; /* it is first in line for some GPU, so it must notice what raises no event */
    struct reservation reservation;
    gpuset vacated; /* the GPUs that holders are to leave for it */
};

struct waiter {
    uid_t uid;
    bool unresponsive; /* it does not answer, so others pass it */
    bool is_held_back; /* its owner has parked it; it then counts as unresponsive too */
    bool is_preemptible;
    bool resumes; /* it stands for a parked lease, and goes first */
    bool extends; /* it stands for a lease whose promise is to grow, and goes before that */
    bool can_rerun;
    bool may_preempt; /* an older version would not take a GPU that was vacated for it */
    struct terms terms;
    uint64_t request_class; /* equal only for waiters that differ in nothing but arrival */
    gpuset pool;
    gpuset own;     /* where it already has a context */
    gpuset alone;   /* where all outside use is its own */
    gpuset vacated; /* what jobs have just left for it, or are leaving */
    int64_t arrived_ns;
    struct reservation reservation;
    struct verdict verdict;
};

struct served {
    uid_t uid;
    int64_t at_ns;
};

/* One scope: the machine's own leases and waiters, or those nested in one lease. */
struct world {
    int64_t now_ns;
    struct machine machine;
    struct policy policy;
    gpuset in_service; /* working, in the scope, and not excluded by the settings */
    gpuset drained;
    gpuset unrecorded; /* held by a lease whose record is missing */
    struct gpu_usage usage[MAX_GPUS];
    uint64_t vacated_for[MAX_GPUS]; /* a waiter's class, or 0; rules_decide fills it in */
    const struct served *served;
    int served_count;
    struct holder *holders;
    int holder_count;
    struct waiter **waiters; /* in any order; rules_decide sorts them */
    int waiter_count;
};

/* Gives every waiter and holder its verdict. Fails only when out of memory. */
int rules_decide(struct world *world, struct gpulease_error *error);
