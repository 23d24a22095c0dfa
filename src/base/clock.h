/* Times and durations, in nanoseconds. */
#pragma once

#include "base/base.h"

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NEVER INT64_MAX

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* The time that all participants share. It never steps back. */
static inline int64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec to_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

/* A time of now_ns's clock, in milliseconds since 1970. */
static inline int64_t epoch_ms(int64_t time_ns)
{
    return (clock_ns(CLOCK_REALTIME) - now_ns() + time_ns) / MILLISECOND;
}
