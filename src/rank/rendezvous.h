/* How the ranks of one job on one machine find each other and talk.
 *
 * They meet at an abstract socket named after the user, the state folder and the job, which leaves
 * nothing behind. Whoever binds it first is the leader. Each end checks the other's user with the
 * kernel. The name is given up once all have come, so that the same ranks can meet again. */
#pragma once

#include "lease/lease.h"
#include "os/loop.h"
#include "rank/launcher.h"
#include "rank/partition.h"

/* For a caller with more to attend to. Any of these may be NULL. */
struct rank_callbacks {
    struct loop *loop;                   /* served during every wait */
    bool (*may_continue)(void *context); /* after every wait; returns false to give up */
    void (*on_queued)(const struct lease *job);
    void *context;
};

/* What a rank says of itself. */
struct arrival {
    int32_t rank, size;
    uint64_t options_hash; /* a hash of the options on which all must agree */
    cpu_set_t cpus;
    int32_t sees_failure; /* a GPU did not answer when it looked */
    int32_t pool_count;
    uint64_t pool[MAX_GPUS]; /* hashes of UUIDs */
};

/* A rank's part of the job's lease. */
struct offer {
    uint64_t job, outer; /* that lease, and the one that it is nested in */
    int64_t arrived_ns;
    int32_t sharers;      /* how many ranks get these GPUs */
    int32_t sharer_place; /* which of them this is */
    char own[UUID_LIST_SIZE], all[UUID_LIST_SIZE];
    int32_t port;
    /* `set` may have changed these while the job waited. The label is empty if it has not. */
    int64_t time_ns;
    char label[LABEL_SIZE];
};

struct message {
    enum message_kind {
        MESSAGE_ARRIVAL,
        MESSAGE_REGROUP, /* meet again, with the rank and size in `arrival` */
        MESSAGE_OFFER,
        MESSAGE_HOLDING,
        MESSAGE_START,
        MESSAGE_FAILURE,
    } kind;
    union {
        struct arrival arrival;
        struct offer offer;
        struct gpulease_error failure;
    };
};

struct rendezvous {
    /* Given by the caller. */
    const struct rank_callbacks *callbacks;
    int64_t timeout_ns;
    uint64_t job;
    struct arrival self;

    struct arrival *arrivals; /* by rank; NULL unless this is the leader */
    int peer_count;
    struct pollfd peers[MAX_RANKS + 1]; /* the leader's by rank, a follower's one; and a spare */
};

/* Where the launcher names no job, its own process stands for one. 0 if that cannot be seen. */
uint64_t rendezvous_find_launcher(const struct launcher *launcher);

/* The leader returns once all have come, and a follower once it has introduced itself. */
int rendezvous_open(struct rendezvous *rendezvous, struct gpulease_error *error);
void rendezvous_close(struct rendezvous *rendezvous);

/* A peer that has gone is found by the next receive or watch. */
void rendezvous_send(const struct rendezvous *rendezvous, int peer, const struct message *message);
void rendezvous_send_all(const struct rendezvous *rendezvous, const struct message *message);

/* The peer's own failure, its death and its silence are errors. until_ns may be NEVER. */
int rendezvous_receive(struct rendezvous *rendezvous, int peer, int64_t until_ns,
                       struct message *message, struct gpulease_error *error);

/* Sleeps until `fd` is readable or the time has come, and says which. Fails if a peer goes. */
int rendezvous_watch(struct rendezvous *rendezvous, int fd, int64_t until_ns, bool *is_readable,
                     struct gpulease_error *error);

int rendezvous_fail_interrupted(const struct rendezvous *rendezvous, struct gpulease_error *error);
