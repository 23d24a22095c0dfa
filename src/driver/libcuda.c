#include "driver/libcuda.h"

#include <dlfcn.h>

bool libcuda_load(struct libcuda *cuda, int flags)
{
    void *library = dlopen(LIBCUDA, RTLD_LAZY | flags);
    if (!library)
        return false;
    cuda->init = dlsym(library, "cuInit");
    cuda->get_count = dlsym(library, "cuDeviceGetCount");
    cuda->get = dlsym(library, "cuDeviceGet");
    cuda->get_context_state = dlsym(library, "cuDevicePrimaryCtxGetState");
    /* The first version gives a MIG instance its parent's UUID. */
    cuda->get_uuid = dlsym(library, "cuDeviceGetUuid_v2");
    if (!cuda->get_uuid)
        cuda->get_uuid = dlsym(library, "cuDeviceGetUuid");
    return cuda->init && cuda->get_count && cuda->get && cuda->get_uuid;
}

void libcuda_list(const struct libcuda *cuda, struct cuda_listing *listing)
{
    listing->result = cuda->get_count(&listing->count);
    listing->count = listing->result ? 0 : MIN(listing->count, MAX_GPUS);
    for (int i = 0; i < listing->count; i++) {
        int device, active = 0;
        unsigned flags;
        if (cuda->get(&device, i) || cuda->get_uuid(listing->uuids[i], device))
            continue;
        if (cuda->get_context_state && !cuda->get_context_state(device, &flags, &active))
            listing->has_context[i] = active;
    }
}
