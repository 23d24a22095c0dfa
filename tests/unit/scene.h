/* Short words for the tests that play a scene at a site. */
#pragma once

#include "model/site.h"
#include "policy/explain.h"
#include "policy/fit.h"

#include "unit.h"

enum {
    ALICE = 1,
    BOB,
    CAROL
};

static struct site *site;

static inline struct job *ask(uid_t uid, const char *options)
{
    return site_ask(site, uid, options, NEVER);
}

static inline void ask_many(int count, uid_t uid, const char *options, int64_t length_ns)
{
    while (count--)
        site_ask(site, uid, options, length_ns);
}

static inline void end(struct job *job)
{
    site_end(site, job);
    site_settle(site);
}

static inline void add_outsider(int g, uid_t uid, int64_t bytes)
{
    site->world.usage[g] =
        (struct gpu_usage){.outsiders = 1, .outsider_uid = uid, .outside_bytes = bytes};
}

/* What `status` would say of a waiter. */
static inline const char *reason(const struct job *job)
{
    static char text[320];
    site_decide(site, NULL, true);
    explain_verdict(&site->world, &job->waiter, text, sizeof text);
    return text;
}

/* Runs the site until the job starts, which must be within that time. */
static inline void assert_starts_within(const struct job *job, int64_t most_ns)
{
    int64_t until_ns = site->world.now_ns + most_ns;
    while (!job->started_ns && site->world.now_ns < until_ns)
        site_run(site, MINUTE);
    if (!job->started_ns)
        fail_msg("it still waits: %s", reason(job));
}
