#include "policy/freshness.h"

enum freshness freshness_of(int64_t age_ns, enum trigger trigger, bool polls)
{
    /* Polling is what notices the end of outside use, and a reused reading would delay that. */
    return age_ns < REUSE_NS && !(trigger == TRIGGER_TIMER && polls) ? READING_REUSED
                                                                     : READING_STALE;
}

/* Whether a share with a promise would open an empty GPU although another has shares. A reused
 * reading may be from before those made their contexts, and so not show that they are idle. */
static bool may_pass_idle_shares(const struct world *world, const struct waiter *self)
{
    gpuset shared = 0;
    for (int i = 0; i < world->holder_count; i++)
        shared |= world->holders[i].gpus & self->verdict.blocked[NO_OBSTACLE];
    return terms_have_promise(&self->terms) && shared && !(shared & self->verdict.gpus);
}

static enum reading_need need_to_start(const struct world *world, const struct waiter *self,
                                       const struct evidence *evidence)
{
    const struct verdict *verdict = &self->verdict;
    bool is_stale = evidence->freshness == READING_STALE;
    /* A share that has a choice takes the least busy GPU. */
    if (self->terms.share && verdict->blocked[NO_OBSTACLE] != verdict->gpus &&
        (is_stale || !evidence->has_utilization ||
         (evidence->freshness != READING_NEW && may_pass_idle_shares(world, self))))
        return NEEDS_UTILIZATION;
    gpuset doubtful =
        evidence->dirty | (evidence->freshness == READING_NEW ? 0 : evidence->unswept);
    return is_stale || doubtful & verdict->gpus ? NEEDS_READING : NEEDS_NOTHING;
}

/* Whether a GPU of its pool seems free, to it or to a waiter ahead of it. */
static bool has_prospect(const struct world *world, const struct waiter *self)
{
    bool found = self->verdict.blocked[NO_OBSTACLE] || self->verdict.blocked[OBSTACLE_RESERVED];
    for (int i = 0; i < world->waiter_count; i++) {
        const struct verdict *other = &world->waiters[i]->verdict;
        found |= other->kind == VERDICT_START && (other->gpus & self->pool);
    }
    return found;
}

static bool must_read_to_wait(const struct world *world, const struct waiter *self,
                              const struct evidence *evidence)
{
    const gpuset *blocked = self->verdict.blocked;
    if (evidence->freshness == READING_NEW)
        return false;
    /* A waiter that polls reads once a second regardless, so NVML is attached at the hand-off. */
    if (evidence->freshness == READING_STALE)
        return evidence->trigger == TRIGGER_TIMER &&
               ((self->verdict.polls && evidence->since_read_ns > SECOND) ||
                has_prospect(world, self));
    /* What a reused reading shows may have gone since. That must cost neither a turn that the
     * waiter was woken for, nor its last try. */
    gpuset outside = blocked[OBSTACLE_OUTSIDER] | blocked[OBSTACLE_UNEXPLAINED] |
                     blocked[OBSTACLE_MEMORY] | blocked[OBSTACLE_CONTEXTS];
    return blocked[OBSTACLE_ENDING] ||
           (outside && (evidence->trigger == TRIGGER_WAKEUP || evidence->is_last_try));
}

enum reading_need freshness_need(const struct world *world, const struct waiter *self,
                                 const struct evidence *evidence)
{
    if (self->verdict.kind == VERDICT_START)
        return need_to_start(world, self, evidence);
    return must_read_to_wait(world, self, evidence) ? NEEDS_READING : NEEDS_NOTHING;
}
