/* Whether a reading of the driver is fresh enough to act on.
 *
 * This is a safety rule. A reading that is too old can hide an outsider, or the memory of a job
 * that has just died, and a grant that rested on it would double-book the GPU. But a reading costs
 * up to 20 ms, so none is taken that could not change the outcome. */
#pragma once

#include "policy/rules.h"

/* About as long as making a CUDA context takes, so an outsider can hardly slip in unseen. */
#define REUSE_NS (250 * MILLISECOND)

/* A claim on a reading older than this was made by a process that had been frozen. */
#define OLDEST_CLAIM_NS (3 * SECOND)

/* Why a scheduling pass runs. */
enum trigger {
    TRIGGER_REQUEST, /* the request is new */
    TRIGGER_WAKEUP,
    TRIGGER_TIMER
};

enum freshness {
    READING_STALE,  /* trusted only for which GPUs there are */
    READING_REUSED, /* recent, but taken earlier or by another process */
    READING_NEW     /* taken for this very pass */
};

/* What a verdict rests on. */
struct evidence {
    enum trigger trigger;
    enum freshness freshness;
    bool has_utilization;
    gpuset dirty;   /* a lease on them ended after the reading began, perhaps before its memory was
                       back */
    gpuset unswept; /* a dead record names them, and nobody has noted when it died */
    bool is_last_try;      /* the waiter gives up unless it starts now */
    int64_t since_read_ns; /* since the waiter last read the driver itself */
};

enum reading_need {
    NEEDS_NOTHING,
    NEEDS_READING,
    NEEDS_UTILIZATION /* a reading that has it */
};

/* Judges a reading that exists already, for a waiter that has its place in the queue. */
enum freshness freshness_of(int64_t age_ns, enum trigger trigger, bool polls);

/* What `self` needs before it may act on the verdict that the rules have given it. */
enum reading_need freshness_need(const struct world *world, const struct waiter *self,
                                 const struct evidence *evidence);
