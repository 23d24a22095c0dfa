#include "model/yield.h"

struct yielding yield_describe(const struct site *site, const struct job *job)
{
    int64_t now = site->world.now_ns;
    bool is_preemptible = job->waiter.is_preemptible, may_idle = job->idle_ns != NEVER;
    struct yielding yielding = {.is_preemptible = is_preemptible,
                                .idle_at_ns = may_idle ? now + job->idle_ns : 0,
                                .resumed_ns = now,
                                .bytes = job->bytes};
    if (!job->has_hook || gpuset_count(job->gpus) > 1)
        yielding.how = is_preemptible ? YIELDS_BY_ENDING : YIELDS_NEVER;
    else if (is_preemptible || may_idle || site->world.policy.preempts_fairly)
        yielding.how = YIELDS_BY_PARKING;
    return yielding;
}

static void begin_to_leave(struct site *site, struct job *job, struct holder *holder)
{
    int64_t now = site->world.now_ns;
    job->cause = holder->cause;
    job->successor = (struct job *)holder->yields_to;
    job->successor->waiter.vacated |= job->gpus;
    if (site->on_yield)
        site->on_yield(site, job);
    job->yield_count++;
    job->must_end = holder->yielding.how == YIELDS_BY_ENDING;
    job->length_ns -= job->length_ns == NEVER ? 0 : now - job->since_ns;
    job->state = JOB_LEAVES;
    job->due_ns = now + yield_move_ns(job->bytes);
    holder->yielding.how = YIELDS_ALREADY;
}

static void leave(struct site *site, struct job *job)
{
    site_end(site, job);
    if (job->must_end)
        return;
    job->is_live = true;
    job->state = JOB_PARKED;
    job->due_ns = site->world.now_ns + VACATED_NS;
    /* An idle job makes no further call, and so never asks. */
    if (job->cause != CAUSE_IDLE)
        site->parked[site->parked_count++] = job;
}

static void ask_to_resume(struct site *site, struct job *job)
{
    struct waiter *waiter = &job->waiter;
    if (waiter->terms.share && !terms_have_promise(&waiter->terms))
        waiter->terms.vram_bytes = job->bytes;
    waiter->terms.least = waiter->terms.most = 1;
    waiter->resumes = true;
    waiter->pool = job->gpus;
    waiter->vacated = 0;
    waiter->reservation = (struct reservation){0};
    waiter->arrived_ns = ++site->world.now_ns;
    uint64_t who[] = {waiter->uid, waiter->is_preemptible, job->gpus};
    waiter->request_class =
        hash_bytes(hash_bytes(0, &waiter->terms, sizeof waiter->terms), who, sizeof who);
    job->state = JOB_WAITS;
    site->queue[site->queue_count++] = job;
}

static bool step_holder(struct site *site, struct job *job, struct holder *holder)
{
    int64_t now = site->world.now_ns;
    if (job->state == JOB_WORKS && holder->cause <= CAUSE_UNDER_WAY)
        job->due_ns = NEVER;
    else if (job->state == JOB_WORKS)
        job->due_ns = MIN(job->due_ns, now + LOOK_NS);
    if (now < job->due_ns)
        return false;
    if (job->state == JOB_WORKS) {
        begin_to_leave(site, job, holder);
    } else if (job->state == JOB_LEAVES) {
        leave(site, job);
    } else {
        job->state = JOB_WORKS;
        job->since_ns = now;
        job->due_ns = NEVER;
    }
    return true;
}

bool yield_step(struct site *site)
{
    for (int i = 0; i < site->world.holder_count; i++)
        if (step_holder(site, site->running[i], &site->holders[i]))
            return true;
    for (int i = 0; i < site->parked_count; i++) {
        struct job *job = site->parked[i];
        struct job *successor = job->successor;
        if (successor->is_live && successor->state == JOB_WAITS && site->world.now_ns < job->due_ns)
            continue;
        successor->waiter.vacated &= ~job->gpus;
        site->parked[i] = site->parked[--site->parked_count];
        ask_to_resume(site, job);
        return true;
    }
    return false;
}

int64_t yield_next_ns(const struct site *site)
{
    const struct world *world = &site->world;
    int64_t next_ns = NEVER;
    for (int i = 0; i < world->holder_count; i++) {
        const struct yielding *yielding = &site->holders[i].yielding;
        int64_t has_run_ns = yielding->resumed_ns + world->policy.min_run_ns;
        next_ns = MIN(next_ns, site->running[i]->due_ns);
        if (yielding->idle_at_ns > world->now_ns)
            next_ns = MIN(next_ns, yielding->idle_at_ns);
        if (world->policy.preempts_fairly && has_run_ns > world->now_ns)
            next_ns = MIN(next_ns, has_run_ns);
    }
    for (int i = 0; i < site->parked_count; i++)
        next_ns = MIN(next_ns, site->parked[i]->due_ns);
    return next_ns;
}
