/* simulate [STEPS [SEED]]: five users on eight GPUs, under four regimes.
 *
 * One GPU is leased for ever, and one request can therefore never run. Other jobs come at random,
 * and are killed, stopped and cancelled at random; outsiders come and go. Every step is audited. */
#include "base/units.h"
#include "model/audit.h"

#define GPUS 8
#define USERS 5
#define OUTSIDER (USERS + 1)
#define MOST_WAITING_EACH 30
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

static const struct scenario {
    const char *name;
    int leave_free, most_per_user;
    int steps_per_arrival;
    const char *impossible; /* for the user whose lease never ends */
} scenarios[] = {
    {"default settings", 0, NO_LIMIT, 12, "gpus=all"},
    {"default settings, overloaded", 0, NO_LIMIT, 4, "gpus=all"},
    {"leave_free = 1", 1, NO_LIMIT, 12, "gpus=7"},
    {"leave_free = 1, max_gpus_per_user = 4", 1, 4, 12, "gpus=4"},
};

static struct tally {
    struct waits {
        int64_t *ns;
        int count;
    } waits[LENGTH(kinds)];
    double gpu_s, idle_s, kept_s;
} tally;

static void note_start(struct site *site, const struct job *job)
{
    audit_start(site, job);
    for (int k = 0; k < LENGTH(kinds) && job->waiter.uid; k++) {
        struct waits *waits = &tally.waits[k];
        if (job->waiter.request_class != (hash_text(0, kinds[k].options) ^ job->waiter.uid))
            continue;
        REQUIRE(grow(&waits->ns, waits->count, sizeof *waits->ns));
        waits->ns[waits->count++] = job->started_ns - job->waiter.arrived_ns;
    }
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
        waiting += site->queue[i]->waiter.uid == uid;
    for (int left = one_in(site, 30) ? 12 : 1; left && waiting < MOST_WAITING_EACH;
         left--, waiting++) {
        int64_t length_ns = (1 + site_random(site, 120 * kind->minutes)) * SECOND;
        site_ask(site, uid, kind->options, length_ns * (one_in(site, 50) ? 10 : 1));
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

static void step(struct site *site, const struct scenario *scenario, bool is_open)
{
    move_outsiders(site, is_open);
    for (int i = 0; i < site->queue_count; i++) {
        struct waiter *waiter = &site->queue[i]->waiter;
        waiter->unresponsive &= !one_in(site, 10);
        REQUIRE(!waiter->uid || site->world.now_ns - waiter->arrived_ns < LONGEST_WAIT_NS);
    }
    if (is_open)
        disturb(site);
    if (is_open && one_in(site, scenario->steps_per_arrival))
        arrive(site);
    audit_lanes(site);
    site_settle(site);
    audit_lanes(site);
    gpuset kept = audit_idle(site), idle = site->world.in_service & ~audit_leased(site, SOMEONE);
    for_each_gpu(g, idle)
        idle &= site->world.usage[g].outsiders ? ~gpuset_of(g) : idle;

    int64_t before_ns = site->world.now_ns;
    site_advance(site, 30 * SECOND);
    double passed_s = (double)(site->world.now_ns - before_ns) / SECOND;
    tally.gpu_s += GPUS * passed_s;
    tally.idle_s += gpuset_count(idle) * passed_s;
    tally.kept_s += gpuset_count(idle & kept) * passed_s;
}

static int compare_waits(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void report(const struct scenario *scenario)
{
    printf("%s: %.0f days; %.1f%% of GPU time idle, %.1f%% idle because kept\n", scenario->name,
           tally.gpu_s / GPUS / 86400, 100 * tally.idle_s / tally.gpu_s,
           100 * tally.kept_s / tally.gpu_s);
    printf("  %-26s %7s %8s %8s %8s\n", "waits", "jobs", "median", "99%", "longest");
    for (int k = 0; k < LENGTH(kinds); k++) {
        int64_t *ns = tally.waits[k].ns;
        int count = tally.waits[k].count;
        if (!count)
            continue;
        qsort(ns, (size_t)count, sizeof *ns, compare_waits);
        printf("  %-26s %7d %8s %8s %8s\n", kinds[k].options, count,
               duration_text(ns[count / 2]).text, duration_text(ns[count - 1 - count / 100]).text,
               duration_text(ns[count - 1]).text);
        free(ns);
    }
    tally = (struct tally){0};
}

static void simulate(const struct scenario *scenario, int steps, int seed)
{
    struct site *site = site_reset(GPUS);
    site->random = (uint64_t)seed << 40;
    site->on_start = note_start;
    site->world.policy.leave_free = scenario->leave_free;
    site->world.policy.most_per_user = scenario->most_per_user;
    for (int a = 0; a < GPUS; a++)
        for (int b = 0; b < a; b++)
            site_link(site, a, b, a / 2 == b / 2 ? LINK_BOARD + 4 : LINK_SYS + (a / 4 == b / 4));
    site_ask(site, 0, "on=7", NEVER);
    const struct job *impossible = site_ask(site, 0, scenario->impossible, HOUR);

    for (int i = 0; i < steps; i++)
        step(site, scenario, true);
    while (site->queue_count > 1)
        step(site, scenario, false);
    /* It has had its one round, and costs the others nothing since. */
    REQUIRE(!impossible->started_ns && impossible->waiter.reservation.round <= 1);
    report(scenario);
}

int main(int count, char **arguments)
{
    struct gpulease_error error;
    int steps = 20000, seed = 1;
    if ((count > 1 && parse_integer("STEPS", arguments[1], 1, 100000000, &steps, &error) < 0) ||
        (count > 2 && parse_integer("SEED", arguments[2], 0, 1000000, &seed, &error) < 0)) {
        fprintf(stderr, "simulate: %s\n", error.message);
        return 2;
    }
    for (int i = 0; i < LENGTH(scenarios); i++)
        simulate(&scenarios[i], steps, seed);
    return 0;
}
