/* GPUs for each rank of a job, from one request.
 *
 * The ranks on a machine find each other, and their leader queues for all of them. When it has the
 * job's lease it divides the GPUs. Each rank takes its part as a lease nested in that one, and then
 * moves it out. Only when all hold theirs does the leader let them start and end the job's lease.
 * So two jobs never each have half, and from then on no rank depends on another being alive. */
#pragma once

#include "rank/assignment.h"
#include "rank/rendezvous.h"

/* Gives a held lease and this rank's assignment, whose sets count in the grant's machine. No
 * argument may be NULL. */
int rank_acquire(const struct gpulease_request *request,
                 const struct gpulease_rank_options *options, enum lease_purpose purpose,
                 const struct rank_callbacks *callbacks, struct lease **lease,
                 struct assignment *assignment, struct gpulease_error *error);
