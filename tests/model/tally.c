#include "model/tally.h"

#include "base/units.h"
#include "model/audit.h"

struct tally tally;

static struct {
    gpuset idle, kept;
    int64_t wanting_since_ns[MOST_USERS];
    const struct job *last_to_leave[MAX_GPUS]; /* until the next start there */
} seen;

void waits_add(struct waits *waits, int64_t ns)
{
    REQUIRE(grow(&waits->ns, waits->count, sizeof *waits->ns));
    waits->ns[waits->count++] = ns;
}

static int compare_waits(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

int64_t waits_percentile(struct waits *waits, int percent)
{
    REQUIRE(waits->count);
    qsort(waits->ns, (size_t)waits->count, sizeof *waits->ns, compare_waits);
    return waits->ns[waits->count - 1 - (int64_t)waits->count * (100 - percent) / 100];
}

void waits_print(struct waits *waits, const char *name)
{
    static const int percents[] = {50, 95, 99, 100};
    if (!waits->count)
        return;
    printf("  %-26s %7d", name, waits->count);
    for (int i = 0; i < LENGTH(percents); i++) {
        int64_t ns = waits_percentile(waits, percents[i]);
        printf(" %8s",
               ns < MINUTE ? word_of("%.1fs", (double)ns / SECOND).text : duration_text(ns).text);
    }
    putchar('\n');
}

void tally_reset(void)
{
    free(tally.delays.ns);
    free(tally.first_gpus.ns);
    tally = (struct tally){0};
    memset(&seen, 0, sizeof seen);
}

void tally_start(const struct site *site, const struct job *job)
{
    for_each_gpu(g, job->gpus) {
        tally.in_vain += seen.last_to_leave[g] == job && job->waiter.resumes;
        seen.last_to_leave[g] = NULL;
    }
    if (job->waiter.is_preemptible)
        return;
    if (job->delay_ns && !job->waiter.resumes)
        waits_add(&tally.delays, job->delay_ns);
    int64_t *since_ns = &seen.wanting_since_ns[job->waiter.uid];
    if (*since_ns)
        waits_add(&tally.first_gpus, site->world.now_ns - *since_ns);
    *since_ns = 0;
}

void tally_yield(const struct job *job)
{
    const struct job *successor = job->successor;
    tally.parkings++;
    tally.reversals += successor->successor == job && successor->waiter.resumes;
    seen.last_to_leave[gpuset_first(job->gpus)] = job;
}

/* The user's GPUs that would be free if those of their jobs that may be parked had left. */
static gpuset find_parkable(const struct site *site, uid_t uid)
{
    const struct world *world = &site->world;
    gpuset gpus = audit_leased(site, uid);
    for (const struct holder *each = site->holders; each < site->holders + world->holder_count;
         each++)
        if (each->uid != uid || gpuset_count(each->gpus) > 1 ||
            each->yielding.how == YIELDS_ALREADY ||
            world->now_ns - each->yielding.resumed_ns < world->policy.min_run_ns)
            gpus &= ~each->gpus;
    for_each_gpu(g, gpus)
        gpus &= world->usage[g].outsiders ? ~gpuset_of(g) : gpus;
    return gpus;
}

/* The clock runs until the user has a GPU or gives up, even if the other user's jobs end first. */
static void look_for_empty_handed(const struct site *site)
{
    bool wants_one[MOST_USERS] = {0}, someone_has_two = false;
    for (int i = 0; i < site->queue_count; i++) {
        const struct waiter *waiter = &site->queue[i]->waiter;
        wants_one[waiter->uid] |= waiter->terms.least == 1 && !waiter->is_preemptible &&
                                  !waiter->unresponsive && waiter->pool == site->world.in_service;
    }
    for (uid_t uid = 0; uid < MOST_USERS; uid++)
        someone_has_two |= gpuset_count(find_parkable(site, uid)) >= 2;
    for (uid_t uid = 0; uid < MOST_USERS; uid++) {
        int64_t *since_ns = &seen.wanting_since_ns[uid];
        if (!wants_one[uid])
            *since_ns = 0;
        else if (!*since_ns && someone_has_two && !audit_leased(site, uid))
            *since_ns = site->world.now_ns;
    }
}

void tally_look(const struct site *site, gpuset kept)
{
    seen.kept = kept;
    seen.idle = site->world.in_service;
    for (int i = 0; i < site->world.holder_count; i++)
        seen.idle &= site->running[i]->state == JOB_WORKS ? ~site->holders[i].gpus : seen.idle;
    for_each_gpu(g, seen.idle)
        seen.idle &= site->world.usage[g].outsiders ? ~gpuset_of(g) : seen.idle;
    look_for_empty_handed(site);
}

void tally_pass(const struct site *site, int64_t passed_ns)
{
    double passed_s = (double)passed_ns / SECOND;
    tally.gpu_s += site->world.machine.count * passed_s;
    tally.idle_s += gpuset_count(seen.idle) * passed_s;
    tally.kept_s += gpuset_count(seen.idle & seen.kept) * passed_s;
    for (int i = 0; i < site->queue_count; i++)
        if (site->queue[i]->waiter.verdict.kind == VERDICT_PREEMPT)
            site->queue[i]->delay_ns += passed_ns;
}
