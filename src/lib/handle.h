/* A program's handle on a lease. With no keeper, the process itself must enforce the time limit
 * and write the history. */
#pragma once

#include "lib/time_limit.h"

#include <pthread.h>

struct gpulease {
    struct lease *lease;
    pid_t owner;
    pthread_t thread;
    struct gpulease *next; /* among the process's held leases */
    struct time_limit limit;

    enum lease_purpose purpose;

    /* Only for gpulease_use. */
    uint64_t use_key; /* the hash of what was asked */
    gpuset shown;     /* the GPUs to which the process has been restricted */
    struct variables variables;
};

/* Takes over the lease, and ends it if out of memory. */
int handle_new(struct lease *lease, enum lease_purpose purpose, struct gpulease **handle,
               struct gpulease_error *error);

/* Once the lease is held: starts its time limit, and sees that the history gets its time however
 * the process ends. A thread does that for as long as the process holds any lease. */
int handle_adopt(struct gpulease *handle, struct gpulease_error *error);

/* Undoes that. */
void handle_disown(struct gpulease *handle);

/* As lease_end. */
void handle_end(struct gpulease *handle, const struct outcome *outcome);

bool handle_is_held_by_this_thread(uint64_t id);

/* Between these, the watching thread keeps off the process's leases. It could otherwise replace
 * their reading, or their descriptors if it puts a deleted record back. */
void handle_lock_all(void);
void handle_unlock_all(void);
