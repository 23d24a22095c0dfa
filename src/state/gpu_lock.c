#include "state/gpu_lock.h"

#include "base/hash.h"
#include "base/units.h"
#include "state/lease_mark.h"

enum {
    ON_FOLDER,
    ON_PARENT,
    ON_DRIVER,
    ANCHOR_COUNT
};

struct anchor {
    int fd;
    off_t base;
};

/* Other state folders may have the same parent, so there the folder's name counts too. */
static void find_anchors(const struct folder *folder, const char *uuid,
                         struct anchor anchors[ANCHOR_COUNT])
{
    uint64_t hash = hash_text(0, uuid);
    anchors[ON_FOLDER] = (struct anchor){folder->root, (off_t)((hash >> 32) + 1) * GPU_LOCK_SPAN};
    anchors[ON_DRIVER] = (struct anchor){folder->driver, anchors[ON_FOLDER].base};
    hash = hash_text(hash, basename(folder->path));
    anchors[ON_PARENT] = (struct anchor){folder->parent, (off_t)((hash >> 32) + 1) * GPU_LOCK_SPAN};
}

/* Failure is ignored: the record protects the lease anyway, and not every file system has these
 * locks. */
static void set_locks(const struct folder *folder, const struct record *record, short type)
{
    for (int i = 0; i < record->head.gpu_count; i++) {
        struct anchor anchors[ANCHOR_COUNT];
        find_anchors(folder, record->gpus[i].uuid, anchors);
        for (int a = 0; a < LENGTH(anchors); a++) {
            off_t byte = anchors[a].base + (off_t)(record->head.id % GPU_LOCK_SPAN);
            fcntl(anchors[a].fd, F_OFD_SETLK,
                  &(struct flock){.l_type = type, .l_start = byte, .l_len = 1});
        }
    }
}

void gpu_locks_take(const struct folder *folder, const struct record *record)
{
    folder_announce(folder);
    set_locks(folder, record, F_RDLCK);
}

void gpu_locks_drop(const struct folder *folder, const struct record *record)
{
    set_locks(folder, record, F_UNLCK);
}

/* Any one lock on these bytes, which may be none: F_UNLCK. In doubt, they are all locked. */
static struct flock find_lock(const struct anchor *anchor, off_t from, off_t to)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = anchor->base + from, .l_len = to - from};
    if (from >= to || anchor->fd < 0)
        lock.l_type = F_UNLCK;
    else if (fcntl(anchor->fd, F_OFD_GETLK, &lock) < 0)
        lock = (struct flock){.l_type = is_passing_failure() ? F_WRLCK : F_UNLCK};
    return lock;
}

static bool is_locked(const struct anchor *anchor, off_t byte)
{
    return find_lock(anchor, byte, byte + 1).l_type != F_UNLCK;
}

/* The kernel may name any of the locks, so on meeting a parked lease's this looks below it first.
 */
static bool has_holder(const struct folder *folder, const struct anchor *anchor, off_t from,
                       off_t to)
{
    for (off_t end = to; from < to;) {
        struct flock lock = find_lock(anchor, from, end);
        if (lock.l_type == F_UNLCK) {
            from = end + 1;
            end = to;
        } else if (lock.l_len == 1 &&
                   lease_mark_is_set(folder, (uint64_t)lock.l_start, MARK_PARKED)) {
            end = lock.l_start - anchor->base;
        } else {
            return true;
        }
    }
    return false;
}

static int compare_bytes(const void *a, const void *b)
{
    return (int)(*(const uint64_t *)a % GPU_LOCK_SPAN) -
           (int)(*(const uint64_t *)b % GPU_LOCK_SPAN);
}

/* Whether any byte has a holder but those of the ids, which are in order. */
static bool has_other_lock(const struct folder *folder, const struct anchor *anchor,
                           const uint64_t *ids, int count)
{
    off_t from = 0;
    for (int i = 0; i <= count; i++) {
        off_t to = i < count ? (off_t)(ids[i] % GPU_LOCK_SPAN) : GPU_LOCK_SPAN;
        if (has_holder(folder, anchor, from, to))
            return true;
        from = to + 1;
    }
    return false;
}

/* A job that uses a state folder of its own within a lease must not wait for that lease. */
static bool is_within_foreign_lease(const struct anchor *anchors)
{
    uint64_t enclosing = id_parse(getenv("GPULEASE_ID"));
    off_t byte = (off_t)(enclosing % GPU_LOCK_SPAN);
    return enclosing && is_locked(&anchors[ON_DRIVER], byte) &&
           !is_locked(&anchors[ON_FOLDER], byte);
}

bool gpu_lock_has_other_holder(const struct folder *folder, const char *uuid, uint64_t *ids,
                               int count)
{
    struct anchor anchors[ANCHOR_COUNT];
    find_anchors(folder, uuid, anchors);
    qsort(ids, (size_t)count, sizeof *ids, compare_bytes);
    return has_other_lock(folder, &anchors[ON_FOLDER], ids, count) ||
           has_other_lock(folder, &anchors[ON_PARENT], ids, count) ||
           (has_other_lock(folder, &anchors[ON_DRIVER], ids, count) &&
            !is_within_foreign_lease(anchors));
}
