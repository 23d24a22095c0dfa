/* A lease, from the request to the release. docs/architecture.md describes the protocol.
 *
 *              lease_ask                 lease_poll
 *     NEW ------------------> WAITING --------------> HELD
 *      |                        |                      |
 *      +------------------------+-------> ENDED <------+
 *
 * While it is held, its job may be parked and resumed. Every process of the job must see that, so
 * those states are kept in the record's file (state/parking.h).
 *
 * A request that fits at once goes straight from NEW to HELD. One that fails is ENDED, and so is
 * every lease in lease_end. An accepted request that meets a failing driver is WAITING too, but has
 * no record until the driver shows the GPUs that it needs. */
#pragma once

#include "lease/grant.h"
#include "state/history.h"

/* Between SIGTERM and SIGKILL. */
#define GRACE_NS (10 * SECOND)

struct lease;

enum lease_state {
    LEASE_NEW,
    LEASE_WAITING,
    LEASE_HELD,
    LEASE_ENDED
};

struct lease_options {
    enum lease_purpose {
        FOR_ORDINALS, /* the process picks its GPUs with cudaSetDevice */
        FOR_USE,      /* the process will be restricted to them */
        FOR_JOB,      /* a keeper will restrict its job to them */
        FOR_ANOTHER,  /* it is handed on at once, to a lease that resumes or grows */
    } purpose;
    /* Whether the calling thread holds that lease, and so cannot wait for its end. May be NULL. */
    bool (*is_held_by_caller)(uint64_t id);
    /* The request was found sound earlier and its user relies on that, so trouble that may pass
     * makes it wait from the start. */
    bool is_accepted;
};

/* What a waiter learned in its last scheduling pass. */
struct wait_status {
    char reason[320];
    int64_t starts_by_ns; /* latest_start.h; may be NEVER */
    bool is_error;      /* the reason is a failure that may pass, and the waiter keeps its place */
    bool polls;         /* it is first in line for some GPU */
    bool blocks_itself; /* only the calling thread's own leases could make room for it */
};

/* Makes a lease that is waiting or held. It keeps a copy of the request. */
int lease_ask(const struct gpulease_request *request, struct lease_options options,
              struct lease **lease, struct gpulease_error *error);

/* For a waiter, whenever lease_fd is readable: takes the GPUs if it is its turn. After an error the
 * lease has ended, and every later call gives that error again. */
int lease_poll(struct lease *lease, struct gpulease_error *error);

/* Wakes the next waiters after a grant. It is a call of its own so that the job can start first.
 * Does nothing if there is nothing left to do. */
void lease_settle(struct lease *lease);

/* For a waiter that will leave its wakeups unread for a while: has another poll in its place. */
void lease_stand_aside(struct lease *lease);

/* Ends the lease for a reason of the caller's, which lease_poll gives from then on. */
int lease_fail(struct lease *lease, const struct gpulease_error *cause,
               struct gpulease_error *error);

/* Releases and frees. `outcome` is for the history, and is NULL if nothing has run on the lease. In
 * a forked child it only frees. Accepts NULL. */
void lease_end(struct lease *lease, const struct outcome *outcome);

enum lease_state lease_state(const struct lease *lease); /* LEASE_ENDED for NULL */
const struct gpulease_request *lease_request(const struct lease *lease);
const char *lease_id(const struct lease *lease);
const char *lease_warning(const struct lease *lease); /* about the environment; or NULL */
const struct wait_status *lease_wait_status(const struct lease *lease);
const struct grant *lease_grant(const struct lease *lease); /* has no GPU unless it is held */
int lease_fd(const struct lease *lease);                    /* -1 if it has never waited */
