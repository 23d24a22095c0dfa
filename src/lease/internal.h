/* The inside of a lease, for the files of this folder alone. */
#pragma once

#include "lease/deferral.h"
#include "lease/node.h"
#include "lease/resumer.h"
#include "state/wake_fifo.h"

/* Unused until the lease may be parked. */
struct monitor {
    struct usage_table table;
    struct resumer resumer;
    int mark_fd;         /* see lease_mark_follow */
    int64_t look_ns;     /* when to look at the queue again */
    int64_t read_ns;     /* when it last read the driver for that */
    int64_t settings_ns; /* when they were last read */
    bool serves_owner, has_told_parked;
    uint32_t count_when_asked, told_count; /* of the job's parkings */
};

struct lease {
    enum lease_state state; /* changed only by lease_set_state */
    struct lease_options options;
    pid_t owner;
    struct word id;
    struct node node;
    int record_fd;
    struct gpulease_error failure;
    char warning[320];

    /* While it waits. `events` is an epoll descriptor over the other two. */
    int events, fifo, timer;
    struct wait_status status;
    bool is_held_back; /* by `gpulease park` */
    int64_t give_up_ns, next_pass_ns, last_read_ns, parent_seen_ns;
    bool watches;      /* its timer is short, since others rely on what it notices */
    int working_count; /* how many GPUs worked when its pool was found */
    struct deferral deferrals[MAX_DEFERRALS];

    /* Planned, and not yet sent. */
    int wakeup_count;
    struct {
        uint64_t id;
        enum wakeup kind;
    } wakeups[2 * MAX_GPUS];

    /* While it is held. */
    struct grant grant;
    int mps_fd;
    struct monitor monitor;

    /* Last, since they are large and mostly unused, and need not be zeroed. */
    struct record record;
    struct gpulease_request request;
};

void lease_set_state(struct lease *lease, enum lease_state state);

/* Of a waiter of this process, whose record lists its pool. */
uint64_t lease_request_class(const struct record *record);

/* The request's, within the settings; may be NEVER. */
static inline int64_t lease_time_limit_ns(const struct lease *lease)
{
    return MIN(lease->request.time_ns, lease->node.settings.max_time_ns);
}

/* Fails with the reason for which it was still waiting. */
int lease_fail_timeout(const struct lease *lease, struct gpulease_error *error);
