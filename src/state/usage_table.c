#include "state/usage_table.h"

#include "base/units.h"
#include "state/record.h"

#include <sys/mman.h>

#define LARGEST_BYTES (INT64_C(1) << 50)
#define SLOT_OFFSET(slot) \
    ((off_t)(USAGE_OFFSET + sizeof(struct usage_head) + (size_t)(slot) * sizeof(struct usage_slot)))
#define MAPPED_BYTES ((size_t)SLOT_OFFSET(MAX_USAGE_SLOTS))

_Static_assert(sizeof(struct record) <= USAGE_OFFSET, "the table follows the largest record");
_Static_assert(sizeof(struct usage_head) == 256 && sizeof(struct usage_slot) == 64,
               "other versions read the table");

/* Takes over the descriptor. */
static bool map_table(struct usage_table *table, int opened)
{
    auto_close int fd = opened;
    /* Space is allocated before it is touched, or a full disk would raise SIGBUS in the job. */
    if (fd < 0 || posix_fallocate(fd, USAGE_OFFSET, sizeof(struct usage_head)) != 0)
        return false;
    char *file = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        return false;
    *table = (struct usage_table){take_fd(&fd), (void *)(file + USAGE_OFFSET),
                                  (void *)(file + SLOT_OFFSET(0))};
    return true;
}

bool usage_table_open(struct usage_table *table, const struct folder *folder, uint64_t id)
{
    struct stat status;
    auto_close int fd = folder_open_file(folder->held, id_text(id).text, O_RDWR, S_IFREG, &status);
    return fd >= 0 && (status.st_uid == geteuid() || geteuid() == 0) &&
           map_table(table, take_fd(&fd));
}

bool usage_table_reopen(struct usage_table *table, int record_fd)
{
    return map_table(table, reopen_file(record_fd, O_RDWR));
}

void usage_table_mend(const struct usage_table *table)
{
    struct stat status;
    if (table->head && fstat(table->fd, &status) == 0 &&
        status.st_size < SLOT_OFFSET(table->own_end))
        posix_fallocate(table->fd, 0, SLOT_OFFSET(table->own_end));
}

void usage_table_close(struct usage_table *table)
{
    if (!table->head)
        return;
    munmap((char *)table->head - USAGE_OFFSET, MAPPED_BYTES);
    close_fd(&table->fd);
    table->head = NULL;
}

/* Which of a slot's bytes is locked says what the lock means. */
enum lock_kind {
    LOCK_LIVE,
    LOCK_CLAIMED = 2, /* settles who gets it, so that it is cleared before it counts again */
    LOCK_ATTENDED = 4
};

static struct flock lock_of(int slot, enum lock_kind kind)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = SLOT_OFFSET(slot) + kind, .l_len = 1};
}

/* Slots have open file description locks, which a forked child shares just as it shares the
 * driver's descriptors and so the memory. This older form of the question sees the asker's own too.
 */
static bool is_locked(int fd, int slot, enum lock_kind kind)
{
    struct flock lock = lock_of(slot, kind);
    return fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_WRLCK;
}

bool usage_slot_is_live(int fd, int slot)
{
    return is_locked(fd, slot, LOCK_LIVE);
}

bool usage_slot_is_attended(int fd, int slot)
{
    return is_locked(fd, slot, LOCK_ATTENDED);
}

int usage_table_attend(const struct usage_table *table, const struct usage_slot *slot)
{
    struct flock lock = lock_of((int)(slot - table->slots), LOCK_ATTENDED);
    auto_close int fd = reopen_file(table->fd, O_RDWR);
    return fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0 ? take_fd(&fd) : -1;
}

struct usage_slot *usage_table_take_slot(struct usage_table *table, int gpu)
{
    for (int i = 0; i < MAX_USAGE_SLOTS; i++) {
        struct flock live = lock_of(i, LOCK_LIVE), claim = lock_of(i, LOCK_CLAIMED);
        if (usage_slot_is_live(table->fd, i) || fcntl(table->fd, F_OFD_SETLK, &claim) < 0)
            continue;
        if (posix_fallocate(table->fd, SLOT_OFFSET(i), sizeof(struct usage_slot)) != 0)
            return NULL;
        table->own_end = MAX(table->own_end, i + 1);
        table->slots[i] = (struct usage_slot){.gpu = gpu};
        uint32_t count = table->head->slot_count;
        while (count <= (uint32_t)i &&
               !atomic_compare_exchange_weak(&table->head->slot_count, &count, i + 1))
            continue;
        return fcntl(table->fd, F_OFD_SETLK, &live) == 0 ? &table->slots[i] : NULL;
    }
    errno = E2BIG;
    return NULL;
}

int usage_table_count_slots(const struct usage_table *table)
{
    uint32_t count = table->head->slot_count;
    return (int)MIN(count, MAX_USAGE_SLOTS);
}

int64_t usage_table_bytes(const struct usage_table *table, int gpu)
{
    int64_t bytes = 0;
    for (int i = 0; i < usage_table_count_slots(table); i++)
        if (table->slots[i].gpu == gpu && table->slots[i].bytes && usage_slot_is_live(table->fd, i))
            bytes += table->slots[i].bytes;
    return bytes;
}

static int64_t bounded(int64_t number, int64_t most)
{
    return MIN(MAX(number, 0), most);
}

struct usage_head usage_read_head(int fd)
{
    struct usage_head head;
    if (pread(fd, &head, sizeof head, USAGE_OFFSET) != sizeof head)
        return (struct usage_head){0};
    head.slot_count = (uint32_t)bounded(head.slot_count, MAX_USAGE_SLOTS);
    head.peak_bytes = bounded(head.peak_bytes, LARGEST_BYTES);
    head.promise_bytes = bounded(head.promise_bytes, LARGEST_BYTES);
    head.wanted_bytes = bounded(head.wanted_bytes, LARGEST_BYTES);
    struct parking *parking = &head.parking;
    _Atomic int64_t *times[] = {&head.active_ns,      &head.short_ns,       &parking->changed_ns,
                                &parking->resumed_ns, &parking->refused_ns, &parking->parked_ns,
                                &parking->watched_ns};
    for (int i = 0; i < LENGTH(times); i++)
        *times[i] = *times[i] > now_ns() ? 0 : bounded(*times[i], INT64_MAX);
    parking->idle_limit_ns = bounded(parking->idle_limit_ns, INT64_MAX / 2);
    parking->bytes = bounded(parking->bytes, LARGEST_BYTES);
    return head;
}

struct usage_summary usage_summarize(int fd)
{
    struct usage_summary summary = {usage_read_head(fd)};
    size_t size = summary.head.slot_count * sizeof(struct usage_slot);
    auto_free struct usage_slot *slots = size ? malloc(size) : NULL;
    ssize_t count = slots ? pread(fd, slots, size, SLOT_OFFSET(0)) / (ssize_t)sizeof *slots : 0;
    int64_t bytes[MAX_GPUS] = {0};
    for (int i = 0; i < count; i++) {
        const struct usage_slot *slot = &slots[i];
        if (!usage_slot_is_live(fd, i))
            continue;
        int64_t *gpu_bytes = &bytes[bounded(slot->gpu, MAX_GPUS - 1)];
        *gpu_bytes += bounded(slot->bytes, LARGEST_BYTES);
        summary.bytes = MAX(summary.bytes, *gpu_bytes);
        summary.contexts += slot->bytes > 0;
        summary.flags |= slot->flags;
    }
    return summary;
}
