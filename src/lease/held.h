/* What the holder of a lease can do with it. */
#pragma once

#include "lease/lease.h"
#include "lease/node.h"
#include "os/channel.h"

/* The descriptors whose inheritance keeps the lease alive. Some may be -1. */
struct lease_fds {
    int fds[CHANNEL_MAX_FDS];
};

struct lease_fds lease_fds(const struct lease *lease);

/* Every second or so, and on SIGCONT: repairs the record, and reads the control channel. Returns
 * false if the lease has been cancelled. */
bool lease_maintain(struct lease *lease);

/* The part of that which a program with no keeper does too: puts the record back if it was deleted,
 * and notes that the holder is still alive. */
void lease_keep_record(struct lease *lease);

/* Sets the text that status shows beside the lease, and adds enum record_flags. */
void lease_annotate(struct lease *lease, const char *note, int flags);

/* Writes the history now and once, for a process that is ending and leaves the release to the
 * kernel. */
void lease_log(struct lease *lease, const struct outcome *outcome);

/* The node, with a reading from during the lease that is at most so old. NULL if the driver does
 * not answer promptly. */
const struct node *lease_observe(struct lease *lease, int64_t max_age_ns);

/* Joins the user's MPS daemon for these GPUs, which may be more than the lease has. */
int lease_attach_mps(struct lease *lease, gpuset gpus, struct gpulease_error *error);

/* Moves a nested lease out of its parent, which can then end. It keeps its GPUs and its promise,
 * and takes over the rest of `terms`, and the parent's place and time of arrival. */
void lease_unnest(struct lease *lease, struct terms terms, uint64_t grandparent,
                  int64_t arrived_ns);
