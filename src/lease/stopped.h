/* Finding the waiters that will not take their turn, so that others pass them all at once.
 *
 * /proc shows at once that a process is stopped. One that is frozen, hidden or in another container
 * is known only by a wakeup that it leaves unread. */
#pragma once

#include "lease/snapshot.h"

/* Whether /proc shows the waiter's process, or the wrapper of its keeper, to be stopped. */
bool stopped_in_proc(const struct record_head *head);

/* Whether the waiter has left a wakeup unread for too long. */
bool stopped_by_silence(const struct snapshot *snapshot, uint64_t id);

/* As stopped_in_proc. It leaves such a waiter a wakeup, by which later passes tell more cheaply,
 * and which makes it look for itself when it is continued. */
bool stopped_by_signal(const struct snapshot *snapshot, const struct record_head *head);

/* Either, for a waiter for which GPUs stand idle. If it is late, this pings all waiters, so that
 * the time runs for all of them together. */
bool stopped_in_its_turn(struct snapshot *snapshot, const struct record_head *head);

/* Whether to check further waiters. The routine passes of a long queue are many, so most of them
 * give up after a few, and take the rest to be awake. */
bool stopped_search_goes_on(struct snapshot *snapshot);
