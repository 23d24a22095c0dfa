/* simulate [STEPS [SEED [REGIME]]]: five users on eight GPUs, under each regime or the one with
 * that number.
 *
 * One GPU is leased for ever, and one request can therefore never run. Other jobs come at random,
 * and are killed, stopped and cancelled at random; outsiders come and go. Every step is audited. */
#include "base/units.h"
#include "model/audit.h"
#include "model/tally.h"
#include "model/yield.h"

#define GPUS 8
#define USERS 5
#define OUTSIDER (USERS + 1)
#define MOST_WAITING_EACH 30
#define BACKLOG 8 /* preemptible jobs that wait for their first start */
#define LONGEST_WAIT_NS (14 * DAY)

static const struct kind {
    const char *options;
    int weight, minutes; /* a job lasts up to twice that, and one in fifty ten times as long */
} kinds[] = {
    {"gpus=1", 30, 20},
    {"priority=1", 3, 10},
    {"on=2", 3, 10},
    {"gpus=2", 6, 30},
    {"gpus=2-4", 3, 20},
    {"gpus=4", 3, 30},
    {"vram=6G", 20, 10},
    {"vram=50%", 8, 15},
    {"gpus=2 vram=10G", 3, 15},
    {"per-gpu=2", 5, 10},
    {"share", 5, 5},
    {"vram=4G with-outsiders", 3, 10},
    {"gpus=3 on=1-4 priority=2", 1, 10},
};

enum {
    BACKLOGGED = 1,
    FAIR = 2
};

static const struct scenario { // NOLINT(clang-analyzer-optin.performance.Padding)
    const char *name;
    int leave_free, most_per_user;
    int steps_per_arrival;
    const char *impossible; /* for the user whose lease never ends */
    int64_t parking;        /* BACKLOGGED, FAIR or both */
} scenarios[] = {
    {"default settings", 0, NO_LIMIT, 12, "gpus=all"},
    {"default settings, overloaded", 0, NO_LIMIT, 4, "gpus=all"},
    {"leave_free = 1", 1, NO_LIMIT, 12, "gpus=7"},
    {"leave_free = 1, max_gpus_per_user = 4", 1, 4, 12, "gpus=4"},
    {"a backlog of preemptible jobs", 0, NO_LIMIT, 12, "gpus=all", BACKLOGGED},
    {"preempt = fair", 0, NO_LIMIT, 12, "gpus=all", FAIR},
    {"preempt = fair, overloaded", 0, NO_LIMIT, 4, "gpus=all", FAIR},
    {"preempt = fair, and a backlog", 0, NO_LIMIT, 12, "gpus=all", BACKLOGGED | FAIR},
};

static struct waits waits_by_kind[LENGTH(kinds)];

static void note_start(struct site *site, const struct job *job)
{
    audit_start(site, job);
    tally_start(site, job);
    for (int k = 0; k < LENGTH(kinds) && job->waiter.uid; k++)
        if (job->waiter.request_class == (hash_text(0, kinds[k].options) ^ job->waiter.uid))
            waits_add(&waits_by_kind[k], job->started_ns - job->waiter.arrived_ns);
}

static void note_yield(struct site *site, const struct job *job)
{
    audit_yield(site, job);
    tally_yield(job);
}

static bool one_in(struct site *site, int chances)
{
    return site_random(site, chances) == 0;
}

/* Mostly one job, and now and then a sweep. */
static void arrive(struct site *site)
{
    uid_t uid = 1 + (uid_t)site_random(site, USERS);
    int total = 0, waiting = 0;
    for (int k = 0; k < LENGTH(kinds); k++)
        total += kinds[k].weight;
    const struct kind *kind = kinds;
    for (int pick = site_random(site, total); pick >= kind->weight; kind++)
        pick -= kind->weight;
    for (int i = 0; i < site->queue_count; i++)
        waiting += site->queue[i]->waiter.uid == uid && !site->queue[i]->waiter.is_preemptible;
    for (int left = one_in(site, 30) ? 12 : 1; left && waiting < MOST_WAITING_EACH;
         left--, waiting++) {
        int64_t length_ns = (1 + site_random(site, 120 * kind->minutes)) * SECOND;
        site->job_bytes = (1 + length_ns / SECOND % 23) * GIB;
        site_ask(site, uid, kind->options, length_ns * (one_in(site, 50) ? 10 : 1));
    }
}

/* Jobs of two hours on average, each of which wants a whole GPU. */
static void fill_backlog(struct site *site)
{
    int waiting = 0;
    for (int i = 0; i < site->queue_count; i++)
        waiting += site->queue[i]->waiter.is_preemptible && !site->queue[i]->waiter.resumes;
    for (; waiting < BACKLOG; waiting++) {
        site->job_bytes = (1 + site_random(site, 23)) * GIB;
        site_ask(site, 1 + (uid_t)site_random(site, USERS), "preemptible",
                 (1 + site_random(site, 240)) * MINUTE);
    }
}

static void move_outsiders(struct site *site, bool may_come)
{
    for (int g = 0; g < GPUS; g++) {
        struct gpu_usage *usage = &site->world.usage[g];
        usage->ending = false;
        if (usage->outsiders && one_in(site, 40))
            *usage = (struct gpu_usage){.cooldown_until_ns = site->world.now_ns + 30 * SECOND,
                                        .cooldown_uid = usage->outsider_uid};
        else if (may_come && one_in(site, 600) && !gpuset_has(audit_leased(site, SOMEONE), g))
            *usage = (struct gpu_usage){.outsiders = 1,
                                        .outsider_uid = 1 + (uid_t)site_random(site, OUTSIDER),
                                        .outside_bytes = site_random(site, 22) * GIB};
    }
}

static void disturb(struct site *site)
{
    struct job *running = site->running[site_random(site, site->world.holder_count)];
    if (running->length_ns != NEVER && one_in(site, 100)) {
        for_each_gpu(g, running->gpus)
            site->world.usage[g].ending = true;
        site_end(site, running);
    }
    struct job *waiting = site->queue[site_random(site, site->queue_count)];
    if (waiting->waiter.uid && one_in(site, 100))
        waiting->waiter.unresponsive = true;
    else if (waiting->waiter.uid && one_in(site, 500))
        site_end(site, waiting);
}

/* Half a minute, or until an ordinary job ends. So parking does not change how often jobs arrive.
 */
static void pass_time(struct site *site)
{
    for (int64_t left_ns = 30 * SECOND; left_ns > 0;) {
        audit_lanes(site);
        site_settle(site);
        audit_lanes(site);
        tally_look(site, audit_idle(site));
        int64_t before_ns = site->world.now_ns;
        const struct job *ended = site_advance(site, left_ns);
        tally_pass(site, site->world.now_ns - before_ns);
        left_ns -=
            ended && !ended->waiter.is_preemptible ? left_ns : site->world.now_ns - before_ns;
    }
}

static void step(struct site *site, const struct scenario *scenario, bool is_open)
{
    move_outsiders(site, is_open);
    for (int i = 0; i < site->queue_count; i++) {
        struct waiter *waiter = &site->queue[i]->waiter;
        waiter->unresponsive &= !one_in(site, 10);
        REQUIRE(!waiter->uid || waiter->is_preemptible ||
                site->world.now_ns - waiter->arrived_ns < LONGEST_WAIT_NS);
    }
    if (is_open)
        disturb(site);
    if (is_open && one_in(site, scenario->steps_per_arrival))
        arrive(site);
    if (is_open && scenario->parking & BACKLOGGED)
        fill_backlog(site);
    pass_time(site);
}

static void report(const struct scenario *scenario)
{
    printf("%s: %.0f days; %.1f%% of GPU time idle, %.1f%% idle because kept\n", scenario->name,
           tally.gpu_s / GPUS / 86400, 100 * tally.idle_s / tally.gpu_s,
           100 * tally.kept_s / tally.gpu_s);
    printf("  %d parkings, %d in vain, and %d for the job that this one had displaced\n",
           tally.parkings, tally.in_vain, tally.reversals);
    printf("  %-26s %7s %8s %8s %8s %8s\n", "waits", "jobs", "median", "95%", "99%", "longest");
    for (int k = 0; k < LENGTH(kinds); k++)
        waits_print(&waits_by_kind[k], kinds[k].options);
    waits_print(&tally.delays, "for others to be parked");
    waits_print(&tally.first_gpus, "for a user's first GPU");
    fflush(stdout);
}

static void judge(const struct scenario *scenario)
{
    REQUIRE(!tally.parkings == !scenario->parking);
    /* A waiter may give up, or find another GPU, while a job is leaving for it. */
    REQUIRE(tally.in_vain <= 2 + tally.parkings / 50);
    if (scenario->parking & BACKLOGGED)
        REQUIRE(tally.idle_s < 0.03 * tally.gpu_s);
    /* At worst its victim has just begun to resume, and must finish that first. */
    if (scenario->parking == BACKLOGGED)
        REQUIRE(waits_percentile(&tally.delays, 99) <= 2 * yield_move_ns(24 * GIB) + LOOK_NS);
    if (scenario->parking & FAIR)
        REQUIRE(waits_percentile(&tally.first_gpus, 95) <= MINUTE);
}

static void simulate(const struct scenario *scenario, int steps, int seed)
{
    struct site *site = site_reset(GPUS);
    site->random = (uint64_t)seed << 40;
    site->on_start = note_start;
    site->on_yield = note_yield;
    site->world.policy.preempts_fairly = scenario->parking & FAIR;
    site->world.policy.leave_free = scenario->leave_free;
    site->world.policy.most_per_user = scenario->most_per_user;
    for (int a = 0; a < GPUS; a++)
        for (int b = 0; b < a; b++)
            site_link(site, a, b, a / 2 == b / 2 ? LINK_BOARD + 4 : LINK_SYS + (a / 4 == b / 4));
    site_ask(site, 0, "on=7 no-hook", NEVER);
    const struct job *impossible = site_ask(site, 0, scenario->impossible, HOUR);

    for (int i = 0; i < steps; i++)
        step(site, scenario, true);
    while (site->queue_count > 1 || site->parked_count)
        step(site, scenario, false);
    /* It has had its one round, and costs the others nothing since. */
    REQUIRE(!impossible->started_ns && impossible->waiter.reservation.round <= 1);
    report(scenario);
    judge(scenario);
    tally_reset();
    for (int k = 0; k < LENGTH(kinds); k++)
        waits_by_kind[k].count = 0;
}

int main(int count, char **arguments)
{
    struct gpulease_error error;
    int steps = 20000, seed = 1, only = 0;
    if ((count > 1 && parse_integer("STEPS", arguments[1], 1, 100000000, &steps, &error) < 0) ||
        (count > 2 && parse_integer("SEED", arguments[2], 0, 1000000, &seed, &error) < 0) ||
        (count > 3 &&
         parse_integer("REGIME", arguments[3], 1, LENGTH(scenarios), &only, &error) < 0)) {
        fprintf(stderr, "simulate: %s\n", error.message);
        return 2;
    }
    for (int i = 0; i < LENGTH(scenarios); i++)
        if (!only || only == i + 1)
            simulate(&scenarios[i], steps, seed);
    return 0;
}
