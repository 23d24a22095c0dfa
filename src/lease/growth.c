#include "lease/growth.h"

#include "lease/attribution.h"
#include "lease/lease.h"
#include "lease/node.h"
#include "os/loop.h"

#define LOOK_NS (200 * MILLISECOND)
/* Memory takes a moment to come back after a job has ended or been parked. */
#define SHORTEST_DEADLOCK_NS SECOND
/* A keeper that has not ended its job by then is gone. */
#define LONGEST_ENDING_NS (GRACE_NS + 5 * SECOND)

struct growth {
    struct usage_head *usage;
    const struct record *record;
    struct lease *lease;
    int64_t base_bytes, target_bytes; /* the promise before and after */
};

static int64_t promise_of(const struct growth *growth)
{
    struct terms terms = growth->record->head.terms;
    usage_apply_growth(growth->usage, &terms);
    return terms.vram_bytes;
}

static int ask(struct growth *growth, int64_t target_bytes, int64_t wait_ns)
{
    const struct record_head *head = &growth->record->head;
    struct gpulease_request request;
    request_init(&request);
    request.terms =
        (struct terms){head->gpu_count, head->gpu_count, .share = true, .with_outsiders = true,
                       .vram_bytes = MAX(target_bytes - growth->base_bytes, 1)};
    request.preemptible = head->flags & RECORD_PREEMPTIBLE;
    request.can_rerun = head->flags & RECORD_CAN_RERUN;
    request.extends = head->id;
    request.parent = head->parent;
    request.wait_ns = wait_ns;
    for (int i = 0; i < head->gpu_count; i++)
        text_append(request.on, sizeof request.on, "%s%s", i ? "," : "",
                    growth->record->gpus[i].uuid);
    text_copy(request.label, sizeof request.label, head->label);
    growth->target_bytes = target_bytes;
    return lease_ask(&request, (struct lease_options){FOR_ANOTHER, .is_accepted = wait_ns},
                     &growth->lease, NULL);
}

enum prospect {
    ROOM_MAY_COME, /* a neighbour or an outsider runs, and so may finish; or one is to make way */
    MUST_MAKE_WAY, /* all wait, and this is the one to give up */
    IS_ALONE,
};

/* Of jobs that all wait, one that can be run again makes way first, and then the youngest. */
static bool makes_way_before(const struct record_head *a, const struct record_head *b)
{
    if ((a->flags ^ b->flags) & RECORD_CAN_RERUN)
        return a->flags & RECORD_CAN_RERUN;
    return a->started_ns > b->started_ns;
}

static enum prospect find_prospect(const struct growth *growth, struct node *node)
{
    const struct record_head *own = &growth->record->head;
    node_recall(node);
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(node), .read_only = true};
    if (!node->reading || snapshot_take(&snapshot, own->parent, NULL) < 0)
        return ROOM_MAY_COME;
    gpuset gpus = snapshot_gpus(&snapshot, growth->record, false);
    for_each_gpu(g, gpus & ~snapshot.foreign)
        if (snapshot.world.usage[g].outsiders || snapshot.world.usage[g].ending)
            return ROOM_MAY_COME;
    enum prospect prospect = IS_ALONE;
    for (int i = 0; i < snapshot.held_count; i++) {
        const struct held_entry *other = &snapshot.held[i];
        if (other->head.id == own->id || !(other->gpus & gpus) ||
            snapshot_competitor(&snapshot, i) != i)
            continue;
        if (!usage_is_short(&other->usage.head) || other->usage.head.events & USAGE_OUTGREW ||
            makes_way_before(&other->head, own))
            return ROOM_MAY_COME;
        prospect = MUST_MAKE_WAY;
    }
    return prospect;
}

/* Returns when the lease is held, when another process has raised the promise, or when waiting is
 * of no more use. */
static void await(struct growth *growth, int dismissal)
{
    auto_node struct node node;
    int64_t hopeful_ns = now_ns(), ending_ns = NEVER;
    node_open(&node, NULL);
    while (lease_state(growth->lease) == LEASE_WAITING &&
           promise_of(growth) == growth->base_bytes && now_ns() < ending_ns) {
        growth->usage->short_ns = now_ns();
        enum prospect prospect = find_prospect(growth, &node);
        hopeful_ns = prospect == ROOM_MAY_COME ? now_ns() : hopeful_ns;
        if (now_ns() - hopeful_ns > SHORTEST_DEADLOCK_NS && ending_ns == NEVER) {
            if (prospect == IS_ALONE || !(growth->record->head.flags & RECORD_CAN_RERUN))
                return;
            growth->usage->events |= USAGE_OUTGREW;
            ending_ns = now_ns() + LONGEST_ENDING_NS;
        }
        struct pollfd fds[] = {readable(dismissal), readable(lease_fd(growth->lease))};
        loop_step(NULL, fds, LENGTH(fds), now_ns() + LOOK_NS);
        if (fds[0].revents || lease_poll(growth->lease, NULL) < 0)
            return;
    }
}

bool growth_obtain(struct usage_table *table, const struct record *record, int64_t bytes,
                   int dismissal)
{
    struct growth growth = {table->head, record};
    growth.base_bytes = promise_of(&growth);
    table->head->wanted_bytes = bytes;
    for (int i = 0; i < record->head.gpu_count; i++)
        if (bytes > record->gpus[i].usable_bytes)
            return false;
    if (growth.base_bytes >= bytes)
        return true;
    /* A job that has grown once mostly grows again, so it takes some more if that is there. */
    if (ask(&growth, bytes + MIN(bytes / 4, 4 * GIB), 0) < 0 && ask(&growth, bytes, NEVER) == 0)
        await(&growth, dismissal);
    int64_t promise_bytes = table->head->promise_bytes;
    while (lease_state(growth.lease) == LEASE_HELD && promise_bytes < growth.target_bytes &&
           !atomic_compare_exchange_weak(&table->head->promise_bytes, &promise_bytes,
                                         growth.target_bytes))
        continue;
    table->head->short_ns = 0;
    lease_end(growth.lease, NULL);
    return promise_of(&growth) > growth.base_bytes;
}
