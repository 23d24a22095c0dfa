/* Choosing which waiters a pass must read.
 *
 * A queue of few request classes is read class by class. A sweep over --priority or --vram makes a
 * class of every waiter, so a queue of many is read by family instead: the waiters that differ in
 * nothing else. If one of a family cannot start, then of those after it only one that asks for less
 * memory can, and the queue's index says which those are. Without the index, a class is a family.
 */
#pragma once

#include "lease/snapshot.h"

#define ANY_VRAM INT64_MAX

bool family_needs_index(const struct queue_file *queue_file);

struct ticket_summary family_summarize(uint64_t ticket, const struct record *record, uid_t uid);

static inline uint32_t family_at(const struct queue_file *queue_file, int place)
{
    return queue_file->summaries ? queue_file->summaries[place].family
                                 : (uint32_t)ticket_class(queue_file->tickets[place]);
}

/* Moves the cursor to the next ticket, in the order of their turns, that asks for at most this much
 * memory. Returns false if there is none. */
bool family_advance(const struct queue_file *queue_file, struct class_cursor *cursor,
                    int64_t most_vram);

/* The most memory with which a waiter after this one, which must wait, might start; 0 if none can.
 */
int64_t family_vram_that_fits(const struct world *world, const struct waiter *waiter);
