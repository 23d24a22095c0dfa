/* Parking at a site: what the monitors and resumers of its jobs do, and how long that takes. */
#pragma once

#include "model/site.h"

/* A monitor always takes this long to notice that it is chosen, which is its worst case. */
#define LOOK_NS (100 * MILLISECOND)

/* To park or to resume, as measured on an H200. */
static inline int64_t yield_move_ns(int64_t bytes)
{
    return 300 * MILLISECOND + bytes / 20;
}

/* What the monitor of a job that has just started or resumed tells the rules. */
struct yielding yield_describe(const struct site *site, const struct job *job);

/* Takes one step that is due, going by the latest verdicts. Returns whether there was one. */
bool yield_step(struct site *site);

/* When the next step may be due; may be NEVER. */
int64_t yield_next_ns(const struct site *site);
