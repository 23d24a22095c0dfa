/* Everyone writes the queue file: the order of the queue, a few shared times, and the
 * machine-wide lock. It holds only hints. No promise rests on the lock, and waiters put back their
 * own tickets if the file is lost. */
#pragma once

#include "policy/rules.h"
#include "state/folder.h"

#define MAX_WAITERS 20000

struct gpu_notes {
    uint64_t key;      /* the hash of its UUID */
    int64_t dirty_ns;  /* a lease ended, perhaps before its memory was back */
    int64_t seen_ns;   /* outside use was last seen, */
    uint64_t seen_uid; /* and whose */
};

struct queue_file_head {
    int64_t stuck_ns; /* someone last gave up on the lock */
    int64_t swept_ns;
    struct served served[64];
    struct gpu_notes gpus[MAX_GPUS];
};

/* A ticket is a waiter's id and part of its request class, or 0 once it has left. */
static inline uint64_t ticket_of(uint64_t id, uint64_t request_class)
{
    return request_class << 40 | id;
}

static inline uint64_t ticket_class(uint64_t ticket)
{
    return ticket >> 40;
}

/* What a waiter's record says about its turn. The index is a second file that holds one of these
 * for each place in the queue. It is only a cache: an entry counts if it names the ticket at its
 * place, and whoever finds one that does not reads the record instead. */
struct ticket_summary {
    uint64_t ticket;
    int64_t vram; /* bytes or parts per million, alike throughout a family */
    int32_t priority;
    uint32_t family : 31; /* equal for waiters that differ only in priority, vram and arrival */
    uint32_t reserves : 1;
};

struct queue_file {
    int fd, index_fd;
    bool locked;
    struct queue_file_head head;
    uint64_t *tickets; /* in order of arrival */
    int count;
    struct ticket_summary *summaries; /* NULL unless loaded; void after queue_file_append */
    size_t index_size;
};

/* Reads the file, under the lock if asked. The lock's holder may be frozen, so after a second
 * this goes on without it. Call queue_file_close whatever the result. */
int queue_file_open(struct queue_file *queue_file, const struct folder *folder, bool lock,
                    struct gpulease_error *error);
void queue_file_close(struct queue_file *queue_file);

/* Fails only when out of memory. */
bool queue_file_load_index(struct queue_file *queue_file, const struct folder *folder);
void queue_file_summarize(struct queue_file *queue_file, int place, struct ticket_summary summary);
void queue_file_remove_index(const struct folder *folder);

/* True at most four times a second, among all who ask. */
bool queue_file_is_due_for_sweep(struct queue_file *queue_file);

/* The same for a search for stopped waiters. It is rarer in a long queue, where it could otherwise
 * make live waiters so late that they seemed stopped too. */
bool queue_file_is_due_for_search(struct queue_file *queue_file);

bool queue_file_has_waiters(const struct queue_file *queue_file);
int queue_file_count_waiters(const struct queue_file *queue_file);
int queue_file_find(const struct queue_file *queue_file, uint64_t ticket); /* its place, or -1 */

/* Fails with errno; E2BIG means that MAX_WAITERS are waiting. */
bool queue_file_append(struct queue_file *queue_file, uint64_t ticket);
void queue_file_remove(struct queue_file *queue_file, uint64_t ticket);
void queue_file_replace(struct queue_file *queue_file, uint64_t ticket, uint64_t replacement);

struct gpu_notes queue_file_notes(const struct queue_file *queue_file, const char *uuid);
void queue_file_note_dirty(struct queue_file *queue_file, const char *uuid);
void queue_file_note_outsider(struct queue_file *queue_file, const char *uuid, uid_t uid,
                              int64_t seen_ns);
void queue_file_note_served(struct queue_file *queue_file, uid_t uid);
