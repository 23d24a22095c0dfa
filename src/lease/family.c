#include "lease/family.h"

#include "base/hash.h"
#include "policy/fit.h"

/* Reading the front of so many classes costs about as much as reading the index. */
#define FEW_CLASSES 16

bool family_needs_index(const struct queue_file *queue_file)
{
    uint64_t classes[FEW_CLASSES];
    for (int i = 0, count = 0, at = 0; i < queue_file->count; i++) {
        uint64_t class = ticket_class(queue_file->tickets[i]);
        if (!queue_file->tickets[i] || (count && classes[at] == class))
            continue;
        for (at = 0; at < count && classes[at] != class;)
            at++;
        if (at == FEW_CLASSES)
            return true;
        classes[at] = class;
        count = MAX(count, at + 1);
    }
    return false;
}

struct ticket_summary family_summarize(uint64_t ticket, const struct record *record, uid_t uid)
{
    const struct record_head *head = &record->head;
    struct terms terms = head->terms;
    terms.priority = 0;
    /* How many GPUs are "all" depends on the memory, so there less is not always easier. */
    if (terms.least != ALL_GPUS) {
        terms.vram_bytes = terms.vram_bytes != 0;
        terms.vram_ppm = terms.vram_ppm != 0;
    }
    uint64_t who[] = {uid, head->parent, head->pid_namespace, (uint64_t)head->flags};
    uint64_t family = hash_bytes(hash_bytes(0, who, sizeof who), &terms, sizeof terms);
    for (int i = 0; i < head->gpu_count; i++)
        family = hash_text(family + (record->gpus[i].has_context ? (uint64_t)head->pid : 0),
                           record->gpus[i].uuid);
    return (struct ticket_summary){
        .ticket = ticket,
        .vram = head->terms.vram_ppm ? head->terms.vram_ppm : head->terms.vram_bytes,
        .priority = head->terms.priority,
        .family = (uint32_t)(family >> 33),
        .reserves = head->reservation.since_ns != 0,
    };
}

static int next_by_arrival(const struct queue_file *queue_file, const struct class_cursor *cursor)
{
    for (int i = cursor->place + 1; i < queue_file->count; i++)
        if (queue_file->tickets[i] && ticket_class(queue_file->tickets[i]) == cursor->family)
            return i;
    return -1;
}

/* The higher, the earlier its turn within its family. */
static int64_t rank_at(const struct queue_file *queue_file, int place)
{
    return queue_file->summaries[place].priority * (INT64_C(1) << 31) - place;
}

static int next_by_rank(const struct queue_file *queue_file, const struct class_cursor *cursor,
                        int64_t most_vram)
{
    int64_t last_rank = cursor->place < 0 ? INT64_MAX : rank_at(queue_file, cursor->place);
    int64_t next_rank = INT64_MIN;
    int next = -1;
    for (int i = 0; i < queue_file->count; i++) {
        const struct ticket_summary *summary = &queue_file->summaries[i];
        int64_t rank = rank_at(queue_file, i);
        if (rank < last_rank && rank > next_rank && summary->family == cursor->family &&
            summary->vram <= most_vram && queue_file->tickets[i]) {
            next_rank = rank;
            next = i;
        }
    }
    return next;
}

bool family_advance(const struct queue_file *queue_file, struct class_cursor *cursor,
                    int64_t most_vram)
{
    int next = queue_file->summaries ? next_by_rank(queue_file, cursor, most_vram)
                                     : next_by_arrival(queue_file, cursor);
    cursor->place = next < 0 ? cursor->place : next;
    return next >= 0;
}

/* What is leased, or about to be, when the waiter's turn comes. */
static void allocate_before(const struct world *world, const struct waiter *waiter,
                            struct allocation *allocation)
{
    for (int i = 0; i < world->holder_count; i++)
        allocation_add(allocation, world, &world->holders[i].terms, world->holders[i].gpus);
    for (int i = 0; i < world->waiter_count; i++) {
        const struct waiter *other = world->waiters[i];
        if (other->verdict.kind == VERDICT_START && other->verdict.turn < waiter->verdict.turn)
            allocation_add(allocation, world, &other->terms, other->verdict.gpus);
    }
}

/* The largest part of the GPU that comes to no more than this. */
static int64_t ppm_within(const struct gpu *gpu, int64_t bytes)
{
    int32_t ppm = 0;
    for (int32_t step = 1 << 19; step; step /= 2)
        ppm += terms_promise(&(struct terms){.vram_ppm = ppm + step}, gpu) <= bytes ? step : 0;
    return ppm;
}

int64_t family_vram_that_fits(const struct world *world, const struct waiter *waiter)
{
    gpuset short_of_memory = waiter->verdict.blocked[OBSTACLE_MEMORY];
    if (!short_of_memory)
        return 0;
    struct allocation allocation = {0};
    allocate_before(world, waiter, &allocation);
    int64_t most = 0;
    for_each_gpu(g, short_of_memory) {
        int64_t bytes = fit_room_bytes(world, &allocation, g);
        int64_t vram = waiter->terms.vram_ppm ? ppm_within(&world->machine.gpus[g], bytes) : bytes;
        most = MAX(most, vram);
    }
    return most;
}
