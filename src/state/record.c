#include "state/record.h"

#include "base/hash.h"
#include "base/units.h"
#include "state/folder.h"

#include <stddef.h>
#include <sys/file.h>

#define RECORD_MODE 0644
#define LARGEST_BYTES (INT64_C(1) << 50)
#define LATEST_NS (INT64_C(1) << 61)

struct record_gpu *record_add_gpu(struct record *record, const struct gpu *gpu)
{
    struct record_gpu *listed = &record->gpus[record->head.gpu_count++];
    *listed = (struct record_gpu){.usable_bytes = gpu->usable_bytes};
    text_copy(listed->uuid, sizeof listed->uuid, gpu->uuid);
    return listed;
}

const struct record_gpu *record_find_gpu(const struct record *record, const char *uuid)
{
    for (int i = 0; i < record->head.gpu_count; i++)
        if (strcmp(record->gpus[i].uuid, uuid) == 0)
            return &record->gpus[i];
    return NULL;
}

static size_t record_size(const struct record *record)
{
    return sizeof record->head + (size_t)record->head.gpu_count * sizeof(struct record_gpu);
}

static uint64_t checksum(const struct record *record)
{
    size_t skipped = offsetof(struct record_head, id);
    return hash_bytes(STATE_FORMAT, (const char *)record + skipped, record_size(record) - skipped);
}

bool record_write(int fd, struct record *record)
{
    record->head.checksum = checksum(record);
    return write_at(fd, record, record_size(record), 0);
}

void record_unlink(int dir, uint64_t id)
{
    int saved = errno;
    unlinkat(dir, id_text(id).text, 0);
    errno = saved;
}

int record_create(int dir, struct record *record)
{
    /* Until it is locked it looks dead. Whoever finds it so holds a lock of their own meanwhile,
     * and may unlink it, so either our lock fails or the unlink is behind us. */
    for (int attempt = 0; attempt < 100; attempt++) {
        auto_close int fd =
            folder_create_file(dir, id_text(record->head.id).text, O_RDWR, RECORD_MODE);
        if (fd < 0)
            return -1;
        bool locked = flock(fd, LOCK_EX | LOCK_NB) == 0;
        bool was_found = locked ? is_unlinked(fd) : errno == EWOULDBLOCK;
        if (locked && !was_found && record_write(fd, record))
            return take_fd(&fd);
        record_unlink(dir, record->head.id);
        if (!was_found)
            return -1;
    }
    errno = EBUSY;
    return -1;
}

static bool within(int64_t value, int64_t least, int64_t most)
{
    return value >= least && value <= most;
}

static bool has_sane_numbers(const struct record_head *head)
{
    const struct terms *terms = &head->terms;
    return within(head->kind, RECORD_WAITING, RECORD_IDLE) && within(terms->least, 0, INT16_MAX) &&
           within(terms->most, terms->least, INT16_MAX) &&
           within(terms->per_gpu, 0, MAX_LEASES_PER_GPU) && within(terms->vram_ppm, 0, 1000000) &&
           within(terms->vram_bytes, 0, LARGEST_BYTES) && within(head->arrived_ns, 0, LATEST_NS) &&
           within(head->started_ns, 0, LATEST_NS) &&
           (within(head->ends_ns, 0, LATEST_NS) || head->ends_ns == NEVER) &&
           within(head->reservation.passed_ns, 0, LATEST_NS) && within(terms->share, 0, 1) &&
           within(head->reservation.since_ns, 0, LATEST_NS) &&
           within(head->reservation.round, 0, 64) && head->parent <= ID_MASK &&
           head->parent != head->id;
}

static void clean_in_place(char *text, size_t size)
{
    char raw[LABEL_SIZE];
    text_copy(raw, size, text);
    text_clean(text, size, raw);
}

static bool is_uuid(const char *text)
{
    for (int i = 0; i < UUID_SIZE; i++)
        if (text[i] < '-' || text[i] > 'z' || text[i] == '\\')
            return i > 0 && text[i] == '\0';
    return false;
}

bool record_check(struct record *record, size_t size)
{
    struct record_head *head = &record->head;
    if (size < sizeof *head || !within(head->gpu_count, 1, MAX_GPUS) ||
        size < record_size(record) || head->checksum != checksum(record) || !has_sane_numbers(head))
        return false;
    for (int i = 0; i < head->gpu_count; i++)
        if (!is_uuid(record->gpus[i].uuid) ||
            !within(record->gpus[i].usable_bytes, UNKNOWN, LARGEST_BYTES))
            return false;
    clean_in_place(head->label, sizeof head->label);
    clean_in_place(head->note, sizeof head->note);
    return true;
}

enum record_state record_read(int dir, uint64_t id, struct record *record, struct record_file *file)
{
    struct stat status;
    struct word name = id_text(id);
    file->fd = folder_open_file(dir, name.text, O_RDONLY, S_IFREG, &status);
    if (file->fd < 0 && errno == ENOENT)
        return RECORD_ABSENT;
    /* A second name hides a record but cannot end it, so it is no reason to remove it. */
    if (file->fd < 0)
        return errno == EINVAL || errno == EACCES || errno == EWOULDBLOCK ? RECORD_UNREADABLE
                                                                          : RECORD_FAILED;
    file->uid = status.st_uid;
    file->mode = status.st_mode;
    file->size = status.st_size;
    file->last_seen_ms = MIN(MAX(status.st_mtim.tv_sec, 1), INT64_MAX / SECOND) * 1000 +
                         status.st_mtim.tv_nsec / MILLISECOND;
    bool dead = flock(file->fd, LOCK_SH | LOCK_NB) == 0;
    if (!dead && errno != EWOULDBLOCK)
        return RECORD_FAILED;
    ssize_t size = pread(file->fd, record, sizeof *record, 0);
    if (size < 0)
        return RECORD_FAILED;
    if (record_check(record, (size_t)size) && record->head.id == id)
        return dead ? RECORD_DEAD : RECORD_LIVE;
    return dead ? RECORD_JUNK : RECORD_UNREADABLE;
}

bool record_has_ended(int fd)
{
    return is_unlinked(fd) || (flock(fd, LOCK_SH | LOCK_NB) == 0 && flock(fd, LOCK_UN) == 0);
}

void record_repair(int fd, struct record *record)
{
    struct record stored;
    size_t size = record_size(record);
    if (pread(fd, &stored, size, 0) != (ssize_t)size || memcmp(&stored, record, size) != 0)
        record_write(fd, record);
}
