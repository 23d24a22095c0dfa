/* Whatever calls libcuda makes and however the kernel answers, the hook stays within each call's
 * own bytes, its count stays between zero and the limit, and freeing the clients brings it to zero.
 *
 * Each five bytes of input are one call. This file stands in for the budget. */
#include "base/units.h"
#include "fuzz.h"
#include "hook/allocations.h"
#include "hook/budget.h"
#include "hook/imports.h"
#include "hook/rm_calls.h"

#define LIMIT_BYTES (64 * MIB)
#define CLIENTS 2

static int64_t counted_bytes;
static uint32_t kernel_status;

int budget_find_gpu(const char *uuid)
{
    return strlen(uuid) % 2 ? 0 : UNKNOWN;
}

void budget_add(int gpu, int64_t bytes)
{
    counted_bytes += gpu == UNKNOWN ? 0 : bytes;
    REQUIRE(counted_bytes >= 0 && counted_bytes <= LIMIT_BYTES);
}

int64_t budget_left(int gpu)
{
    return gpu == UNKNOWN ? NEVER : LIMIT_BYTES - counted_bytes;
}

bool budget_charge(int gpu, int64_t bytes)
{
    bool fits = bytes <= budget_left(gpu);
    budget_add(gpu, fits ? bytes : 0);
    return fits;
}

void budget_mend(void)
{
}

void budget_note_peak(int gpu)
{
    REQUIRE(gpu == 0);
}

void budget_flag(enum usage_flag flag)
{
    REQUIRE(flag);
}

bool imports_replace(const char *name, void *replacement, void *original)
{
    return name && replacement && original;
}

int libcuda_version(void)
{
    return 0;
}

static int kernel(int fd, unsigned long request, void *argument)
{
    struct rm_control *control = argument;
    size_t size = _IOC_SIZE(request);
    if (_IOC_NR(request) == RM_CONTROL && size == sizeof *control &&
        control->command == RM_GET_UUID)
        memset(control->parameters, 'x', control->size - control->handle % 3);
    if (_IOC_NR(request) == RM_ALLOC && size == sizeof(struct rm_alloc))
        ((struct rm_alloc *)argument)->status = kernel_status;
    return fd;
}

/* On the heap and of its exact size, where going past its end is noticed. */
static void send(int number, const void *argument, size_t size)
{
    auto_free void *copy = malloc(size);
    REQUIRE(copy);
    allocations_handle(kernel, 0, _IOC(_IOC_READ | _IOC_WRITE, RM_TYPE, number, size),
                       memcpy(copy, argument, size));
}

static void play(const uint8_t call[5])
{
    uint32_t client = 100 + call[1] % CLIENTS, parent = call[2] % 8, handle = call[3] % 8;
    struct rm_memory memory = {.bytes = call[4] < 64 ? call[4] * (uint64_t)MIB
                                                     : ~UINT64_C(0) >> call[4] % 64};
    struct rm_alloc alloc = {client, parent, handle, call[0] % 5 ? RM_VIDEO_MEMORY : RM_SUBDEVICE,
                             &memory};
    auto_free void *info = memset(malloc(call[4] + 1U), call[3], call[4] + 1U);
    struct rm_control query = {client, handle, RM_GET_MEMORY_INFO, .parameters = info,
                               .size = call[4] + 1U};
    kernel_status = call[1] > 200 ? RM_NO_MEMORY : 0;
    if (call[0] % 5 < 2)
        send(RM_ALLOC, &alloc, call[0] < 128 ? sizeof alloc : RM_SHORT_ALLOC_SIZE);
    else if (call[0] % 5 == 2)
        send(RM_FREE, &(struct rm_free){client, parent, handle}, sizeof(struct rm_free));
    else if (call[0] % 5 == 3)
        send(RM_CONTROL, &query, sizeof query);
    else
        send(call[1], &alloc, 1 + call[4] % sizeof alloc);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (size_t at = 0; at + 5 <= size; at += 5)
        play(data + at);
    for (uint32_t client = 100; client < 100 + CLIENTS; client++)
        send(RM_FREE, &(struct rm_free){client, client, client}, sizeof(struct rm_free));
    REQUIRE(counted_bytes == 0);
    return 0;
}
