/* The keeper holds a lease for as long as its job has a process. It is a subreaper: it starts the
 * job's workers, outlasts all their descendants, and ends them when time runs out or on `cancel`.
 *
 *   keeper_fork or keeper_create
 *   keeper_ask; keeper_wait; keeper_spawn...; keeper_await; keeper_release   any number of times
 *   keeper_exit
 *
 * A caller with more to attend to calls keeper_step in a loop of its own. Statuses here are those
 * of waitpid, so that they can stand for a signal too. */
#pragma once

#include "job/relay.h"
#include "state/usage_table.h"

struct keeper;

struct keeper_options {
    enum keeper_mode {
        KEEPER_FOREGROUND, /* the wrapper stays until the job ends */
        KEEPER_DETACHED,   /* in a session of its own, and with default signals for the job */
        KEEPER_HOLD,       /* in a session of its own, with no job */
        KEEPER_SLOT,       /* it runs job after job for its parent, which acts as its wrapper */
    } mode;
    bool kills_leftovers; /* end what the workers leave running, rather than outlast it */
    /* Called after each grant, once the job has started. May be NULL. */
    void (*on_grant)(const struct grant *grant, void *context);
    void *context;
    /* The request is known to be sound, so the keeper waits out a failing driver or a lost GPU. It
     * sets this itself once a request of its own has been queued, granted or checked. */
    bool is_accepted;
    /* Called once a request has been queued or granted, and then whenever the keeper attends to
     * the lease. May be NULL. */
    void (*on_check)(struct lease *lease, bool is_new, void *context);
};

enum keeper_state {
    KEEPER_IDLE,    /* it has no lease */
    KEEPER_REFUSED, /* it has none, since the request failed */
    KEEPER_WAITING,
    KEEPER_PAUSED,  /* it lets other waiters pass, since the wrapper is stopped */
    KEEPER_GRANTED, /* it holds the lease, and has put off all else until the job has started */
    KEEPER_HOLDING,
    KEEPER_ENDING, /* it is out of time, cancelled or preempted, and the job has had SIGTERM */
};

/* What has become of the present or the last job. */
struct keeper_result {
    struct outcome outcome;
    struct gpulease_error error; /* why the request failed; the code is 0 if it did not */
};

/* Forks, and makes the parent the wrapper. Returns only in the keeper; NULL, having said why. */
struct keeper *keeper_fork(struct keeper_options options);

/* Makes this process a keeper whose wrapper is at the far end of a channel. As keeper_fork. */
struct keeper *keeper_create(struct keeper_options options, int wrapper, const sigset_t *job_mask);

/* Forgets the last job. */
void keeper_reset(struct keeper *keeper);

/* Leaves the keeper granted, waiting, refused or, if a fatal signal comes first, idle. */
void keeper_ask(struct keeper *keeper, const struct gpulease_request *request);

/* As preflight_check. Returns false if the keeper is now refused, or has had a fatal signal. */
bool keeper_preflight(struct keeper *keeper, const struct gpulease_request *request,
                      struct variables *variables);

/* For a failure that the caller has found itself. */
void keeper_refuse(struct keeper *keeper, const struct gpulease_error *error);

/* Takes over a held lease that was asked for elsewhere, FOR_JOB. */
void keeper_adopt(struct keeper *keeper, struct lease *lease);

/* Sleeps until something happens, and deals with it. Fills in the `revents` of the caller's own
 * descriptors. Returns false if a fatal signal came with no worker to pass it to. */
bool keeper_step(struct keeper *keeper, struct pollfd *fds, int count, int64_t deadline_ns);

/* Waits for the grant. Returns 0, or else the status to end with, having said why. */
int keeper_wait(struct keeper *keeper);

/* As workers_spawn. Work that has been waiting waits too while no process can be made. */
int keeper_spawn(struct keeper *keeper, const struct launch *launch);

/* Waits for every worker. Returns the status of the first that failed, or 0. */
int keeper_await(struct keeper *keeper);

/* Lets the wrapper end with this status now, while the keeper goes on. */
void keeper_dismiss_wrapper(struct keeper *keeper, int status);

/* Gives up the lease or the place in the queue, once the job has no process (leftovers.h). `status`
 * is the job's. Returns the status to end with. */
int keeper_release(struct keeper *keeper, int status);

/* The same if nothing has run, so that the history gets no line. */
void keeper_withdraw(struct keeper *keeper);

/* Ends the wrapper with the status, and then this process. */
_Noreturn void keeper_exit(struct keeper *keeper, int status);

enum keeper_state keeper_state(const struct keeper *keeper);
struct keeper_options *
keeper_options(struct keeper *keeper); /* may be changed between jobs, but for the mode */
const struct keeper_result *keeper_result(const struct keeper *keeper);
const struct relay *keeper_relay(const struct keeper *keeper);
struct workers *keeper_workers(struct keeper *keeper);
struct lease *keeper_lease(const struct keeper *keeper); /* NULL if there is none */
struct loop *keeper_loop(struct keeper *keeper);         /* serves the relay alone */

/* Whether the last job was ended for another's sake, and so is to be queued again. */
static inline bool keeper_was_preempted(const struct keeper *keeper)
{
    const struct outcome *outcome = &keeper_result(keeper)->outcome;
    return outcome->events & (USAGE_PREEMPTED | USAGE_OUTGREW) &&
           outcome->kind != OUTCOME_CANCELLED;
}

static inline bool keeper_is_waiting(const struct keeper *keeper)
{
    return keeper_state(keeper) == KEEPER_WAITING || keeper_state(keeper) == KEEPER_PAUSED;
}

static inline bool keeper_holds(const struct keeper *keeper)
{
    return keeper_state(keeper) >= KEEPER_GRANTED;
}
