#include "lease/deferral.h"

#include "lease/internal.h"
#include "lease/waiters.h"

#define LONGEST_DEFERRAL_NS (2 * SECOND)

const struct deferral *deferral_find(const struct lease *lease, uint64_t id)
{
    for (int i = 0; i < MAX_DEFERRALS; i++)
        if (lease->deferrals[i].id == id)
            return &lease->deferrals[i];
    return NULL;
}

bool deferral_skip_overdue(const struct lease *lease, struct snapshot *snapshot,
                           const struct queue_entry *self, struct deferral *next)
{
    bool found = false;
    for (int i = 0; i < snapshot->world.waiter_count; i++) {
        struct queue_entry *entry = snapshot_waiter(snapshot, i);
        if (entry == self || entry->waiter.verdict.kind != VERDICT_START)
            continue;
        const struct deferral *known = deferral_find(lease, entry->head.id);
        struct deferral deferral = known ? *known : (struct deferral){entry->head.id, now_ns()};
        int at = 0;
        while (at < MAX_DEFERRALS && next[at].id && next[at].id != deferral.id)
            at++;
        if (at < MAX_DEFERRALS)
            next[at] = deferral;
        if (now_ns() - deferral.since_ns > LONGEST_DEFERRAL_NS &&
            entry->waiter.request_class != self->waiter.request_class) {
            waiters_skip_class(snapshot, entry);
            found = true;
        }
    }
    return found;
}
