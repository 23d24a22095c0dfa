#include "hook/restoring.h"

#include "hook/gate.h"

#include <stdatomic.h>

#define RETRY_US 20000
/* More than any call needs besides the memory that it asks for. */
#define MARGIN_BYTES (256 * MIB)
/* So many failures in a row with room to spare are not an outsider's doing. */
#define MOST_FAILURES_WITH_ROOM 3

static atomic_bool is_restoring;
static _Atomic uint32_t info_size;

void restoring_set(bool is_on)
{
    is_restoring = is_on;
}

bool restoring_is_on(void)
{
    return is_restoring;
}

void restoring_note_info_size(uint32_t size)
{
    info_size = size;
}

/* UNKNOWN if the kernel does not say. */
static int64_t ask_free_bytes(const struct call *call)
{
    uint32_t size = info_size;
    struct rm_handles gpu = gate_handles();
    auto_free struct rm_memory_info *info = calloc(1, size + sizeof *info + sizeof *info->items);
    struct rm_control query = {gpu.client, gpu.subdevice, RM_GET_MEMORY_INFO, .parameters = info,
                               .size = size};
    if (!info || !size)
        return UNKNOWN;
    info->count = 1;
    info->items[0].index = RM_FREE_MEMORY_INDEX;
    bool is_answered =
        call->kernel(call->fd, _IOWR(RM_TYPE, RM_CONTROL, query), &query) == 0 && !query.status;
    return is_answered ? info->items[0].kib * INT64_C(1024) : UNKNOWN;
}

/* The driver also tries for kinds of memory that may not be there, and then settles for another.
 * Such a failure has to reach it. */
static bool is_gpu_full(const struct call *call, int64_t bytes)
{
    int64_t free_bytes = ask_free_bytes(call);
    return free_bytes == UNKNOWN ? bytes > 0 : free_bytes < bytes + MARGIN_BYTES;
}

int restoring_call(const struct call *call, void *argument, const uint32_t *status,
                   struct parameters parameters, int64_t bytes)
{
    size_t head_size = _IOC_SIZE(call->request), size = parameters.start ? parameters.size : 0;
    /* A call that fails leaves its parameters changed. */
    auto_free char *saved = is_restoring ? malloc(head_size + size) : NULL;
    if (saved)
        memcpy(saved, argument, head_size);
    if (saved && size)
        memcpy(saved + head_size, parameters.start, size);
    for (int failures_with_room = 0;; usleep(RETRY_US)) {
        int result = call->kernel(call->fd, call->request, argument);
        if (result != 0 || *status != RM_NO_MEMORY || !saved)
            return result;
        failures_with_room = is_gpu_full(call, bytes) ? 0 : failures_with_room + 1;
        if (failures_with_room == MOST_FAILURES_WITH_ROOM)
            return result;
        memcpy(argument, saved, head_size);
        if (size)
            memcpy(parameters.start, saved + head_size, size);
    }
}
