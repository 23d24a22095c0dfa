#include "state/queue_file.h"

#include "base/hash.h"

#include <stddef.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define NAME "board"
#define INDEX_NAME "index"
#define MODE 0666
#define HEAD_SIZE ((off_t)sizeof(struct queue_file_head))
#define TICKET_SIZE ((off_t)sizeof(uint64_t))
#define MOST_TICKETS (4 * MAX_WAITERS)
#define PATIENCE_NS SECOND

static int open_file(const struct folder *folder, const char *name)
{
    for (int attempt = 0; attempt < 5; attempt++) {
        struct stat status;
        auto_close int fd = folder_open_file(folder->live, name, O_RDWR, S_IFREG, &status);
        /* With this mode, we write to nothing that anyone could not write to. */
        if (fd >= 0 && (status.st_mode & 0777) == MODE)
            return take_fd(&fd);
        if (fd >= 0 || errno == EINVAL || errno == EACCES)
            folder_move_aside(folder->live, name);
        else if (errno != ENOENT)
            return -1;
        if (folder_make_shared(folder->live, name, S_IFREG | MODE) < 0)
            return -1;
    }
    errno = EACCES;
    return -1;
}

static void store(const struct queue_file *queue_file, const void *field, size_t size)
{
    write_at(queue_file->fd, field, size, (const char *)field - (const char *)&queue_file->head);
}

static bool was_stuck_lately(const struct queue_file *queue_file)
{
    int64_t stuck_ns = 0;
    return pread(queue_file->fd, &stuck_ns, sizeof stuck_ns, 0) == sizeof stuck_ns &&
           stuck_ns > 0 && stuck_ns <= now_ns() && now_ns() - stuck_ns < 5 * PATIENCE_NS;
}

static int64_t changed_ns(const struct queue_file *queue_file)
{
    struct stat status;
    return fstat(queue_file->fd, &status) < 0
               ? 0
               : status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec;
}

/* flock has no timeout short of a signal handler, and the lock is held for microseconds. */
static bool take_lock(struct queue_file *queue_file)
{
    int64_t began_ns = 0, progress_ns = 0, last_change_ns = 0;
    for (unsigned pause_us = 20; flock(queue_file->fd, LOCK_EX | LOCK_NB) < 0;
         pause_us = MIN(pause_us * 3 / 2, 20000)) {
        if (errno != EWOULDBLOCK)
            return false;
        began_ns = began_ns ? began_ns : now_ns();
        /* Others have waited the second out already. */
        if (now_ns() - began_ns > PATIENCE_NS / 20 && was_stuck_lately(queue_file))
            return false;
        /* While the file changes, the lock is busy rather than stuck. */
        if (changed_ns(queue_file) != last_change_ns || !progress_ns) {
            last_change_ns = changed_ns(queue_file);
            progress_ns = now_ns();
        }
        if (now_ns() - progress_ns > PATIENCE_NS || now_ns() - began_ns > 10 * PATIENCE_NS) {
            queue_file->head.stuck_ns = now_ns();
            store(queue_file, &queue_file->head.stuck_ns, sizeof queue_file->head.stuck_ns);
            return false;
        }
        usleep(pause_us);
    }
    return true;
}

static void forget_if_future(int64_t *time_ns, int64_t now)
{
    if (*time_ns < 0 || *time_ns > now)
        *time_ns = 0;
}

static bool load(struct queue_file *queue_file)
{
    off_t size = lseek(queue_file->fd, 0, SEEK_END);
    if (size < 0)
        return false;
    off_t count = MAX(size - HEAD_SIZE, 0) / TICKET_SIZE;
    count = count > MOST_TICKETS ? 0 : count;
    if (size != HEAD_SIZE + count * TICKET_SIZE &&
        ftruncate(queue_file->fd, HEAD_SIZE + count * TICKET_SIZE) < 0)
        return false;
    /* One more, for the caller's own. */
    queue_file->tickets = malloc((size_t)(count + 1) * sizeof(uint64_t));
    if (!queue_file->tickets)
        return false;
    struct iovec parts[] = {{&queue_file->head, sizeof queue_file->head},
                            {queue_file->tickets, (size_t)count * sizeof(uint64_t)}};
    ssize_t got = preadv(queue_file->fd, parts, LENGTH(parts), 0);
    if (got < HEAD_SIZE)
        memset(&queue_file->head, 0, sizeof queue_file->head);
    queue_file->count = (int)(MAX(got - HEAD_SIZE, 0) / TICKET_SIZE);

    if (queue_file->locked && queue_file->head.stuck_ns) {
        queue_file->head.stuck_ns = 0;
        store(queue_file, &queue_file->head.stuck_ns, sizeof queue_file->head.stuck_ns);
    }
    int64_t now = now_ns();
    for (int i = 0; i < LENGTH(queue_file->head.served); i++)
        forget_if_future(&queue_file->head.served[i].at_ns, now);
    for (int i = 0; i < LENGTH(queue_file->head.gpus); i++) {
        forget_if_future(&queue_file->head.gpus[i].dirty_ns, now);
        forget_if_future(&queue_file->head.gpus[i].seen_ns, now);
    }
    return got >= 0;
}

int queue_file_open(struct queue_file *queue_file, const struct folder *folder, bool lock,
                    struct gpulease_error *error)
{
    queue_file->tickets = NULL;
    queue_file->count = 0;
    queue_file->fd = open_file(folder, NAME);
    queue_file->index_fd = -1;
    queue_file->summaries = NULL;
    queue_file->locked = queue_file->fd >= 0 && lock && take_lock(queue_file);
    return queue_file->fd >= 0 && load(queue_file) ? 0 : folder_fail(folder, "write to", error);
}

void queue_file_close(struct queue_file *queue_file)
{
    /* Another thread may have forked meanwhile, and its child would keep the lock. */
    if (queue_file->locked)
        flock(queue_file->fd, LOCK_UN);
    queue_file->locked = false;
    close_fd(&queue_file->fd);
    close_fd(&queue_file->index_fd);
    if (queue_file->summaries)
        munmap(queue_file->summaries, queue_file->index_size);
    queue_file->summaries = NULL;
    free(queue_file->tickets);
    queue_file->tickets = NULL;
    queue_file->count = 0;
}

bool queue_file_load_index(struct queue_file *queue_file, const struct folder *folder)
{
    size_t size = (size_t)queue_file->count * sizeof *queue_file->summaries;
    /* malloc would take a fault for each page, and every sleeping waiter would keep them. */
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    queue_file->summaries = pages;
    queue_file->index_size = size;
    queue_file->index_fd = open_file(folder, INDEX_NAME);
    ssize_t got = pread(queue_file->index_fd, queue_file->summaries, size, 0);
    size_t known = (size_t)MAX(got, 0) / sizeof *queue_file->summaries;
    memset(queue_file->summaries + known, 0, size - known * sizeof *queue_file->summaries);
    return true;
}

void queue_file_summarize(struct queue_file *queue_file, int place, struct ticket_summary summary)
{
    if (memcmp(&queue_file->summaries[place], &summary, sizeof summary) == 0)
        return;
    queue_file->summaries[place] = summary;
    write_at(queue_file->index_fd, &summary, sizeof summary, place * (off_t)sizeof summary);
}

void queue_file_remove_index(const struct folder *folder)
{
    unlinkat(folder->live, INDEX_NAME, 0);
}

static bool is_due(struct queue_file *queue_file, int64_t interval_ns)
{
    forget_if_future(&queue_file->head.swept_ns, now_ns());
    if (now_ns() - queue_file->head.swept_ns < interval_ns)
        return false;
    queue_file->head.swept_ns = now_ns();
    store(queue_file, &queue_file->head.swept_ns, sizeof queue_file->head.swept_ns);
    return true;
}

bool queue_file_is_due_for_sweep(struct queue_file *queue_file)
{
    return is_due(queue_file, SECOND / 4);
}

bool queue_file_is_due_for_search(struct queue_file *queue_file)
{
    return is_due(queue_file, MAX(SECOND / 4, queue_file->count * MILLISECOND));
}

bool queue_file_has_waiters(const struct queue_file *queue_file)
{
    for (int i = queue_file->count - 1; i >= 0; i--)
        if (queue_file->tickets[i])
            return true;
    return false;
}

int queue_file_find(const struct queue_file *queue_file, uint64_t ticket)
{
    for (int i = 0; i < queue_file->count; i++)
        if (queue_file->tickets[i] == ticket)
            return i;
    return -1;
}

int queue_file_count_waiters(const struct queue_file *queue_file)
{
    int waiting = 0;
    for (int i = 0; i < queue_file->count; i++)
        waiting += queue_file->tickets[i] != 0;
    return waiting;
}

/* Squeezes out the gaps once they outnumber the tickets. Returns how many are waiting. */
static int compact(struct queue_file *queue_file)
{
    int waiting = queue_file_count_waiters(queue_file);
    if (!queue_file->locked || queue_file->count < 2 * waiting + 64)
        return waiting;
    for (int from = 0, to = 0; from < queue_file->count; from++)
        if (queue_file->tickets[from])
            queue_file->tickets[to++] = queue_file->tickets[from];
    queue_file->count = waiting;
    if (write_at(queue_file->fd, queue_file->tickets, (size_t)waiting * sizeof(uint64_t),
                 HEAD_SIZE))
        (void)!ftruncate(queue_file->fd, HEAD_SIZE + waiting * TICKET_SIZE);
    return waiting;
}

bool queue_file_append(struct queue_file *queue_file, uint64_t ticket)
{
    if (compact(queue_file) >= MAX_WAITERS) {
        errno = E2BIG;
        return false;
    }
    queue_file->tickets[queue_file->count++] = ticket;
    return pwritev2(queue_file->fd, &(struct iovec){&ticket, sizeof ticket}, 1, 0, RWF_APPEND) ==
           sizeof ticket;
}

void queue_file_remove(struct queue_file *queue_file, uint64_t ticket)
{
    queue_file_replace(queue_file, ticket, 0);
}

void queue_file_replace(struct queue_file *queue_file, uint64_t ticket, uint64_t replacement)
{
    for (int i; ticket != replacement && (i = queue_file_find(queue_file, ticket)) >= 0;) {
        queue_file->tickets[i] = replacement;
        /* Without the lock, the place may be someone else's by now. */
        if (queue_file->locked)
            write_at(queue_file->fd, &queue_file->tickets[i], sizeof ticket,
                     HEAD_SIZE + i * TICKET_SIZE);
    }
}

static int64_t last_use_ns(const struct gpu_notes *notes)
{
    return MAX(notes->dirty_ns, notes->seen_ns);
}

/* The GPU's place, or the one that has gone unused longest. */
static int find_notes(const struct queue_file *queue_file, uint64_t key)
{
    const struct gpu_notes *notes = queue_file->head.gpus;
    int oldest = 0;
    for (int i = 0; i < LENGTH(queue_file->head.gpus); i++) {
        if (notes[i].key == key)
            return i;
        oldest = last_use_ns(&notes[i]) < last_use_ns(&notes[oldest]) ? i : oldest;
    }
    return oldest;
}

struct gpu_notes queue_file_notes(const struct queue_file *queue_file, const char *uuid)
{
    uint64_t key = hash_text(0, uuid);
    const struct gpu_notes *notes = &queue_file->head.gpus[find_notes(queue_file, key)];
    return notes->key == key ? *notes : (struct gpu_notes){.key = key};
}

static struct gpu_notes *claim_notes(struct queue_file *queue_file, const char *uuid)
{
    uint64_t key = hash_text(0, uuid);
    struct gpu_notes *notes = &queue_file->head.gpus[find_notes(queue_file, key)];
    if (notes->key != key) {
        *notes = (struct gpu_notes){.key = key};
        store(queue_file, notes, sizeof *notes);
    }
    return notes;
}

void queue_file_note_dirty(struct queue_file *queue_file, const char *uuid)
{
    struct gpu_notes *notes = claim_notes(queue_file, uuid);
    notes->dirty_ns = now_ns();
    store(queue_file, &notes->dirty_ns, sizeof notes->dirty_ns);
}

void queue_file_note_outsider(struct queue_file *queue_file, const char *uuid, uid_t uid,
                              int64_t seen_ns)
{
    struct gpu_notes *notes = claim_notes(queue_file, uuid);
    /* A lease ends without the lock. If one has since the file was read, the pass may have missed
     * both its record and the note of its idle context, and taken its process for an outsider. */
    int64_t dirty_ns = 0;
    (void)!pread(queue_file->fd, &dirty_ns, sizeof dirty_ns,
                 (char *)&notes->dirty_ns - (char *)&queue_file->head);
    if (dirty_ns >= seen_ns && dirty_ns <= now_ns())
        return;
    notes->seen_ns = seen_ns;
    notes->seen_uid = uid;
    store(queue_file, &notes->seen_ns, sizeof *notes - offsetof(struct gpu_notes, seen_ns));
}

void queue_file_note_served(struct queue_file *queue_file, uid_t uid)
{
    struct served *served = queue_file->head.served, *place = served;
    for (int i = 0; i < LENGTH(queue_file->head.served) && place->uid != uid; i++)
        if (served[i].uid == uid || served[i].at_ns < place->at_ns)
            place = &served[i];
    place->uid = uid;
    place->at_ns = now_ns();
    store(queue_file, place, sizeof *place);
}
