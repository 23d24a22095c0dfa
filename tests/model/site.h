/* A machine in memory, with a clock of its own, whose jobs drive the rules as real ones do: each
 * reads only the fronts of the lanes, grants only to itself and stores only its own keeping. */
#pragma once

#include "base/clock.h"
#include "base/hash.h"
#include "policy/rules.h"

#define MOST_JOBS 2048 /* waiting or running at once */
#define MOST_USERS 16  /* uids are below this */

/* Stops the program, and says why, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : site_abort(#condition, __FILE__, __LINE__))
_Noreturn void site_abort(const char *condition, const char *file, int line);

struct job {
    struct waiter waiter; /* once it has been parked, its resumer */
    int64_t length_ns;    /* of the work that was left at since_ns; may be NEVER */
    int64_t started_ns;   /* 0 until its first start */
    gpuset gpus;
    bool is_live, is_read;

    enum {
        JOB_WAITS,
        JOB_WORKS,
        JOB_LEAVES,
        JOB_PARKED, /* and not yet in the queue */
        JOB_RETURNS
    } state;
    int64_t since_ns, due_ns; /* when it last began to work, and when its state changes next */
    int64_t bytes;            /* on the GPU */
    int64_t idle_ns;          /* its --idle: such a job never calls CUDA */
    bool has_hook, must_end;
    /* Of the last time that it yielded. */
    enum park_cause cause;
    struct job *successor;
    int yield_count;
    int64_t delay_ns; /* for which it has waited only for others to leave */
};

struct site {
    struct world world;
    struct gpu gpus[MAX_GPUS];
    struct job jobs[MOST_JOBS]; /* used in rotation, so a job stays readable long after its end */
    struct job *queue[MOST_JOBS], *running[MOST_JOBS]; /* running[i] is world.holders[i] */
    struct job *parked[MOST_JOBS];                     /* those that will ask to resume */
    int queue_count, parked_count, next_job;
    int64_t job_bytes; /* what the next job has on its GPU, unless it is promised less */
    struct holder holders[MOST_JOBS];
    struct waiter *waiters[MOST_JOBS];
    struct served served[MOST_USERS];
    uint64_t random;
    void (*on_start)(struct site *site, const struct job *job); /* before it is a holder */
    void (*on_yield)(struct site *site, const struct job *job); /* before it begins to leave */
};

/* Equal idle GPUs of 24 GiB, under the default settings. The site is static: there is only one. */
struct site *site_reset(int gpu_count);

void site_link(struct site *site, int a, int b, int link);
int site_random(struct site *site, int below);

/* Reads options as in "gpus=2 vram=10G on=0,1". */
struct gpulease_request site_request(const char *options);

/* Queues a job, which looks at once and so may start. */
struct job *site_ask(struct site *site, uid_t uid, const char *options, int64_t length_ns);

/* Ends a job, whether it waits or runs. */
void site_end(struct site *site, struct job *job);

/* Decides as a participant does, or with the whole queue as `status` does. */
void site_decide(struct site *site, struct job *self, bool whole_queue);

/* Lets the waiters that would be rung, or that watch, and the monitors look until nothing more
 * changes. */
void site_settle(struct site *site);

/* Moves the clock on by at most that much, stopping at the next step of a parking or where a job
 * ends. Returns that job, which it has ended, or NULL. */
struct job *site_advance(struct site *site, int64_t most_ns);

/* Settles and advances, a minute at a time, for that long. */
void site_run(struct site *site, int64_t length_ns);
