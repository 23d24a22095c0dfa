/* The two kinds of lease in a job of ranks: the job's, and each rank's part of it. */
#pragma once

#include "lease/node.h"
#include "rank/assignment.h"
#include "rank/rendezvous.h"

/* One rank's state while the group gets its GPUs. */
struct member {
    struct gpulease_request request;
    struct gpulease_rank_options options;
    struct lease_options lease_options;
    struct node node;
    gpuset pool; /* in the node's reading */
    struct rendezvous rendezvous;
    bool must_regroup; /* it is to meet again, with fewer ranks */

    struct lease *lease;
    struct assignment assignment;
};

/* For the leader: waits for the job's lease, and stops waiting if a follower goes. */
int group_lease_job(struct member *member, const struct rank_group *group, struct lease **job,
                    struct gpulease_error *error);

/* Sets member->lease, even if it then fails, and the sets of member->assignment. */
int group_lease_part(struct member *member, const struct offer *offer,
                     struct gpulease_error *error);
