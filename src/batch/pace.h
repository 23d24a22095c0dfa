/* How many tasks a batch with --vram auto runs at once.
 *
 * It begins with one for each CPU, as far as the host's memory goes, since a short sweep is over
 * before anything could be measured. After each few rounds of tasks it tries a quarter fewer or
 * more, and keeps the larger number only where that makes tasks finish at a higher rate. */
#pragma once

#include "base/base.h"

struct pace {
    int limit, most;
    int64_t first_room_bytes; /* of the host, before any task */

    /* The tasks that started at the present limit, and have finished. */
    int64_t since_ns, total_ns;
    int finished;

    /* The limit with which this one is being compared, or 0; and its rate, in tasks a second. */
    int last_limit;
    double last_rate;
    int rest; /* rounds until the next comparison */
    bool tries_more;
};

void pace_begin(struct pace *pace, int most);

/* Whether another task may start beside so many. */
bool pace_allows(const struct pace *pace, int running);

/* For a task that has succeeded. */
void pace_note_finish(struct pace *pace, int64_t started_ns, int64_t ended_ns);
