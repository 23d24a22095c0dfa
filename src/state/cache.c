#include "state/cache.h"

#include "base/hash.h"
#include "base/text.h"

#include <sys/uio.h>

#define MODE 0600
#define LARGEST_SIZE (4 * MIB)
/* Views come and go with containers, so they share a few files rather than leave one each. */
#define FILES_PER_USER 8

/* Change this with the layout of a reading, so that no other version takes the file for its own. */
#define SEED UINT64_C(0x9e3779b97f4a7c15)

struct cache_head {
    uint64_t checksum, size;
};

static struct word cache_name(uint64_t view)
{
    return word_of("reading-%u-%d", geteuid(), (int)(view % FILES_PER_USER));
}

void *cache_load(const struct folder *folder, uint64_t view, size_t *size)
{
    struct stat status;
    auto_close int fd =
        folder_open_file(folder->live, cache_name(view).text, O_RDONLY, S_IFREG, &status);
    if (fd < 0 || status.st_uid != geteuid() || (status.st_mode & 0777) != MODE ||
        status.st_size > LARGEST_SIZE)
        return NULL;
    struct cache_head head;
    void *data = malloc((size_t)status.st_size + 1);
    struct iovec parts[] = {{&head, sizeof head}, {data, (size_t)status.st_size}};
    ssize_t got = data ? readv(fd, parts, LENGTH(parts)) - (ssize_t)sizeof head : -1;
    if (got > 0 && head.size <= (size_t)got &&
        head.checksum == hash_bytes(view ^ SEED, data, head.size)) {
        *size = head.size;
        return data;
    }
    free(data);
    return NULL;
}

void cache_store(const struct folder *folder, uint64_t view, const void *data, size_t size)
{
    struct stat status;
    struct word name = cache_name(view);
    auto_close int fd = folder_open_own(folder->live, name.text, O_WRONLY, MODE, &status);
    struct cache_head head = {hash_bytes(view ^ SEED, data, size), size};
    struct iovec parts[] = {{&head, sizeof head}, {(void *)data, size}};
    if (fd >= 0 && (status.st_mode & 0777) == MODE && status.st_size <= LARGEST_SIZE)
        (void)!writev(fd, parts, LENGTH(parts));
    else if (fd >= 0)
        unlinkat(folder->live, name.text, 0);
}
