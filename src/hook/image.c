#include "hook/image.h"

#include "hook/copiers.h"
#include "hook/imports.h"

#include <sys/mman.h>

#define SMALLEST_IMAGE_BYTES (32 * MIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define IMAGE_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE)

typedef void *mmap_function(void *address, size_t size, int protection, int flags, int fd,
                            off_t offset);

static mmap_function *next_mmap = mmap;
static int (*next_munmap)(void *address, size_t size) = munmap;
static void *(*next_memcpy)(void *to, const void *from, size_t size) = memcpy;

/* Between parkings the image stays mapped but is free, so the kernel takes its pages only if it
 * needs them. Whatever it leaves need not be cleared again. */
static struct {
    char *start;
    size_t size;
    pid_t owner;
    bool is_in_use;
} image;

static bool map_image(size_t size)
{
    size = roundup(size, HUGE_PAGE_BYTES);
    if (image.owner == getpid() && image.size >= size)
        return true;
    if (image.owner == getpid())
        munmap(image.start, image.size);
    image.owner = 0;
    char *start = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
    munmap(start, before);
    munmap(start + before + size, HUGE_PAGE_BYTES - before);
    image.start = start + before;
    image.size = size;
    image.owner = getpid();
    madvise(image.start, size, MADV_HUGEPAGE);
    madvise(image.start, size, MADV_DONTFORK);
    return true;
}

static void *hooked_mmap(void *address, size_t size, int protection, int flags, int fd,
                         off_t offset)
{
    if (address || flags != IMAGE_FLAGS || protection != (PROT_READ | PROT_WRITE) ||
        size < SMALLEST_IMAGE_BYTES || image.is_in_use || !map_image(size))
        return next_mmap(address, size, protection, flags, fd, offset);
    image.is_in_use = true;
    copiers_fault_in(image.start, size);
    return image.start;
}

static int hooked_munmap(void *address, size_t size)
{
    if (!image.is_in_use || address != image.start)
        return next_munmap(address, size);
    copiers_fault_in(NULL, 0);
    image.is_in_use = false;
    if (madvise(image.start, image.size, MADV_FREE) == 0)
        return 0;
    image.owner = 0;
    return next_munmap(image.start, image.size);
}

/* It stays replaced, since the driver may let go of the image at any time. */
static void watch_munmap(void)
{
    static bool is_watched;
    is_watched = is_watched || imports_replace("munmap", hooked_munmap, &next_munmap);
}

void image_begin(void)
{
    copiers_start();
    watch_munmap();
    imports_replace("mmap", hooked_mmap, &next_mmap);
    imports_replace("mmap64", hooked_mmap, &next_mmap);
    imports_replace("memcpy", copiers_copy, &next_memcpy);
}

void image_end(void)
{
    void *replaced;
    imports_replace("mmap", next_mmap, &replaced);
    imports_replace("mmap64", next_mmap, &replaced);
    imports_replace("memcpy", next_memcpy, &replaced);
    copiers_stop();
}
