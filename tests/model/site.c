#include "model/site.h"

#include "model/yield.h"

void site_abort(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, condition);
    abort();
}

struct site *site_reset(int gpu_count)
{
    static struct site site;
    memset(&site, 0, sizeof site);
    site.world = (struct world){
        .now_ns = DAY,
        .machine = {gpu_count, site.gpus},
        .policy = {.keep_ns = 10 * MINUTE, .most_per_user = NO_LIMIT, .min_run_ns = 10 * MINUTE},
        .served = site.served,
        .served_count = MOST_USERS,
        .holders = site.holders,
        .waiters = site.waiters,
    };
    for (int g = 0; g < gpu_count; g++) {
        struct gpu *gpu = &site.gpus[g];
        gpu_init(gpu);
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-abcd%02x00-1111-2222-3333-444455556666", g);
        snprintf(gpu->pci, sizeof gpu->pci, "0000:%02x:00.0", 0x3a + g);
        text_copy(gpu->name, sizeof gpu->name, "NVIDIA A10");
        gpu->index = g;
        gpu->capability = 806;
        gpu->total_bytes = gpu->usable_bytes = 24 * GIB;
        site.world.in_service |= gpuset_of(g);
    }
    return &site;
}

void site_link(struct site *site, int a, int b, int link)
{
    site->gpus[a].links[b] = site->gpus[b].links[a] = (uint8_t)link;
}

int site_random(struct site *site, int below)
{
    site->random++;
    return (int)((hash_bytes(0, &site->random, sizeof site->random) >> 8) % (unsigned)below);
}

struct gpulease_request site_request(const char *options)
{
    struct gpulease_request request;
    request_init(&request);
    struct word copy = word_of("%s", options);
    for (char *rest = copy.text, *value; (value = strsep(&rest, " ")) && *value;) {
        const char *name = strsep(&value, "=");
        REQUIRE(gpulease_request_set(&request, name, value, NULL) == 0);
    }
    return request;
}

/* Reads the first unread waiter of each lane in which all that have been read are out of the way.
 */
static bool read_on(struct site *site, bool is_first)
{
    uint64_t closed[MOST_JOBS];
    int closed_count = 0;
    bool found = false;
    for (int i = 0; i < site->queue_count; i++) {
        struct job *job = site->queue[i];
        int at = 0;
        while (at < closed_count && closed[at] != job->waiter.request_class)
            at++;
        bool has_left = job->waiter.unresponsive || job->waiter.verdict.kind == VERDICT_START ||
                        job->waiter.verdict.kind == VERDICT_PREEMPT;
        if (at < closed_count || (job->is_read && has_left && !is_first))
            continue;
        closed[closed_count++] = job->waiter.request_class;
        found |= !job->is_read;
        job->is_read = true;
    }
    return found;
}

void site_decide(struct site *site, struct job *self, bool whole_queue)
{
    struct world *world = &site->world;
    for (int i = 0; i < site->queue_count; i++)
        site->queue[i]->is_read = whole_queue;
    if (self)
        self->is_read = true;
    read_on(site, true);
    do {
        world->waiter_count = 0;
        for (int i = 0; i < site->queue_count; i++) {
            site->queue[i]->waiter.verdict = (struct verdict){0};
            if (site->queue[i]->is_read)
                world->waiters[world->waiter_count++] = &site->queue[i]->waiter;
        }
        REQUIRE(rules_decide(world, NULL) == 0);
    } while (read_on(site, false));
}

static void leave_queue(struct site *site, const struct job *job)
{
    int count = 0;
    for (int i = 0; i < site->queue_count; i++)
        if (site->queue[i] != job)
            site->queue[count++] = site->queue[i];
    site->queue_count = count;
}

/* Returns whether the job started, or stored something new. */
static bool look(struct site *site, struct job *job)
{
    struct world *world = &site->world;
    struct waiter *waiter = &job->waiter;
    site_decide(site, job, false);
    if (waiter->verdict.kind != VERDICT_START) {
        bool changed =
            memcmp(&waiter->reservation, &waiter->verdict.reservation, sizeof waiter->reservation);
        waiter->reservation = waiter->verdict.reservation;
        world->now_ns += changed;
        return changed;
    }
    job->gpus = waiter->verdict.gpus;
    job->since_ns = ++world->now_ns;
    job->started_ns = waiter->resumes ? job->started_ns : world->now_ns;
    job->state = waiter->resumes ? JOB_RETURNS : JOB_WORKS;
    job->due_ns = waiter->resumes ? world->now_ns + yield_move_ns(job->bytes) : NEVER;
    if (site->on_start)
        site->on_start(site, job);
    leave_queue(site, job);
    site->running[world->holder_count] = job;
    site->holders[world->holder_count++] =
        (struct holder){waiter->uid, waiter->terms, job->gpus, job->started_ns,
                        .yielding = yield_describe(site, job)};
    if (!waiter->is_preemptible)
        site->served[waiter->uid] = (struct served){waiter->uid, world->now_ns};
    return true;
}

struct job *site_ask(struct site *site, uid_t uid, const char *options, int64_t length_ns)
{
    REQUIRE(uid < MOST_USERS && site->queue_count + site->world.holder_count < MOST_JOBS);
    struct gpulease_request request = site_request(options);
    gpuset pool = site->world.in_service;
    if (request.on[0])
        REQUIRE(machine_select(&site->world.machine, "on", request.on, false, &pool, NULL) == 0);
    struct job *job;
    do {
        job = &site->jobs[site->next_job];
        site->next_job = (site->next_job + 1) % MOST_JOBS;
    } while (job->is_live);
    *job = (struct job){
        .waiter = {.uid = uid,
                   .is_preemptible = request.preemptible,
                   .may_preempt = true,
                   .terms = request.terms,
                   .request_class = hash_text(0, options) ^ uid,
                   .pool = pool,
                   .arrived_ns = ++site->world.now_ns},
        .length_ns = length_ns,
        .is_live = true,
        .bytes = site->job_bytes,
        .idle_ns = request.idle_ns,
        .has_hook = !request.no_hook,
    };
    if (terms_have_promise(&request.terms))
        job->bytes = MIN(job->bytes, terms_promise(&request.terms, &site->gpus[0]));
    site->queue[site->queue_count++] = job;
    look(site, job);
    return job;
}

void site_end(struct site *site, struct job *job)
{
    struct world *world = &site->world;
    job->is_live = false;
    leave_queue(site, job);
    for (int i = 0; i < world->holder_count; i++) {
        if (site->running[i] == job) {
            site->running[i] = site->running[--world->holder_count];
            site->holders[i] = site->holders[world->holder_count];
        }
    }
}

void site_settle(struct site *site)
{
    for (int round = 0;; round++) {
        REQUIRE(round < 4 * MOST_JOBS);
        struct job *woken[MOST_JOBS];
        int count = 0;
        bool someone_starts = false, changed = false;
        site_decide(site, NULL, false);
        for (int i = 0; i < site->queue_count; i++) {
            const struct waiter *waiter = &site->queue[i]->waiter;
            const struct verdict *verdict = &waiter->verdict;
            bool has_news =
                memcmp(&waiter->reservation, &verdict->reservation, sizeof waiter->reservation);
            someone_starts |= verdict->kind == VERDICT_START;
            if (verdict->kind == VERDICT_START || (verdict->polls && has_news))
                woken[count++] = site->queue[i];
        }
        /* Any of them may be the first to run. */
        for (int i = 0, first = count ? site_random(site, count) : 0; i < count && !changed; i++)
            changed = look(site, woken[(first + i) % count]);
        /* Whoever is rung in vain would leave a GPU idle. */
        REQUIRE(changed || !someone_starts);
        if (!changed && count)
            site_decide(site, NULL, false);
        if (!changed && !yield_step(site))
            return;
    }
}

static int64_t end_ns(const struct job *job)
{
    return job->length_ns == NEVER || job->state != JOB_WORKS ? NEVER
                                                              : job->since_ns + job->length_ns;
}

struct job *site_advance(struct site *site, int64_t most_ns)
{
    struct world *world = &site->world;
    int64_t until_ns = MIN(world->now_ns + most_ns, yield_next_ns(site));
    struct job *ending = NULL;
    for (int i = 0; i < world->holder_count; i++) {
        if (end_ns(site->running[i]) <= until_ns) {
            ending = site->running[i];
            until_ns = end_ns(ending);
        }
    }
    world->now_ns = MAX(world->now_ns, until_ns);
    if (ending)
        site_end(site, ending);
    return ending;
}

void site_run(struct site *site, int64_t length_ns)
{
    int64_t until_ns = site->world.now_ns + length_ns;
    for (site_settle(site); site->world.now_ns < until_ns; site_settle(site))
        site_advance(site, MIN(MINUTE, until_ns - site->world.now_ns));
}
