#include "batch/pace.h"

#include "base/clock.h"
#include "os/host_memory.h"

/* What a task is taken to need of the host, until those that run show more. */
#define LEAST_TASK_BYTES GIB
#define SMALLEST_ROUND 4
#define REST_ROUNDS 8
/* A rate must be higher by this factor to count as higher. */
#define GAIN 1.03

void pace_begin(struct pace *pace, int most)
{
    int64_t room_bytes = host_memory_room(getpid());
    most = (int)MAX(MIN(most, room_bytes / LEAST_TASK_BYTES), 1);
    *pace = (struct pace){most, most, room_bytes, .rest = 2};
}

bool pace_allows(const struct pace *pace, int running)
{
    if (running == 0 || running >= pace->limit)
        return running == 0;
    int64_t room_bytes = host_memory_room(getpid());
    return room_bytes >= MAX((pace->first_room_bytes - room_bytes) / running, LEAST_TASK_BYTES);
}

static void try_another(struct pace *pace, double rate)
{
    int step = MAX(pace->limit / 4, 1);
    pace->tries_more = pace->limit == 1 || (pace->tries_more && pace->limit < pace->most);
    pace->last_limit = pace->limit;
    pace->last_rate = rate;
    pace->limit = pace->tries_more ? MIN(pace->limit + step, pace->most) : pace->limit - step;
}

static void end_round(struct pace *pace, double rate)
{
    bool is_better =
        pace->tries_more ? rate > GAIN * pace->last_rate : GAIN * rate >= pace->last_rate;
    if (pace->last_limit && !is_better) {
        pace->limit = pace->last_limit;
        pace->last_limit = 0;
        pace->tries_more = !pace->tries_more;
        pace->rest = REST_ROUNDS;
    } else if (pace->last_limit || --pace->rest <= 0) {
        try_another(pace, rate);
    }
}

void pace_note_finish(struct pace *pace, int64_t started_ns, int64_t ended_ns)
{
    if (started_ns < pace->since_ns)
        return;
    pace->total_ns += ended_ns - started_ns;
    if (++pace->finished < MAX(pace->limit, SMALLEST_ROUND))
        return;
    /* By Little's law, which unlike a count is not upset by tasks that finish in waves. */
    int limit = pace->limit;
    end_round(pace, (double)limit * pace->finished * SECOND / (double)MAX(pace->total_ns, 1));
    pace->since_ns = pace->limit == limit ? pace->since_ns : ended_ns;
    pace->total_ns = pace->finished = 0;
}
