/* Reading the queue into a snapshot, and no more of it than can matter.
 *
 * Waiters that differ in nothing but arrival are of one request class. If one of them cannot start,
 * neither can those behind it, so each class is read only that far, however long the queue is.
 * family.h does the same for a queue of many classes. */
#pragma once

#include "lease/snapshot.h"

/* Adds a waiter to those that the rules consider. */
struct queue_entry *waiters_add(struct snapshot *snapshot, const struct record *record, uid_t uid,
                                gpuset pool);

/* Reads the queue, and gives the scope's waiters their verdicts. `self` may be NULL. */
int waiters_decide(struct snapshot *snapshot, const struct queue_entry *self,
                   struct gpulease_error *error);

/* Reads the rest of the queue, and gives no verdicts. Returns -1 on failure. */
int waiters_load_all(struct snapshot *snapshot);

/* Leaves this waiter and the rest of its class out of the decision. */
void waiters_skip_class(struct snapshot *snapshot, const struct queue_entry *entry);

/* Whether the reading of its family ended at this waiter. */
bool waiters_is_front(const struct snapshot *snapshot, const struct waiter *waiter);

/* The id of the next waiter in the class of the ticket at `place`; 0 if there is none. */
uint64_t waiters_next_in_class(const struct snapshot *snapshot, int place);

/* Dead waiters are swept as they reach the front. These find the rest: all that have a ticket, when
 * the queue is full; and now and then, when it is empty, those whose tickets were lost. */
void waiters_sweep_tickets(struct snapshot *snapshot);
void waiters_sweep_ticketless(struct snapshot *snapshot);

/* Whether all waiters are of one class and the first is alive; if so, gives that one. Needs no
 * snapshot_load. */
bool waiters_sole_front(struct snapshot *snapshot, struct record_head *front);
