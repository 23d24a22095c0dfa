/* The public calls that describe a lease. */
#include "driver/cuda.h"
#include "lease/measure.h"
#include "lib/handle.h"

const char *gpulease_version(void)
{
    return GPULEASE_VERSION;
}

int gpulease_fd(const struct gpulease *lease)
{
    return lease_fd(lease->lease);
}

const char *gpulease_id(const struct gpulease *lease)
{
    return lease_id(lease->lease);
}

const char *gpulease_reason(const struct gpulease *lease)
{
    return lease_wait_status(lease->lease)->reason;
}

const char *gpulease_warning(const struct gpulease *lease)
{
    return lease_warning(lease->lease);
}

int gpulease_count(const struct gpulease *lease)
{
    return gpuset_count(lease_grant(lease->lease)->gpus);
}

static const struct gpu *gpu_at(const struct gpulease *lease, int i)
{
    const struct grant *grant = lease_grant(lease->lease);
    for_each_gpu(g, grant->gpus)
        if (i-- == 0)
            return &grant->machine.gpus[g];
    return NULL;
}

int gpulease_ordinal(const struct gpulease *lease, int i)
{
    const struct grant *grant = lease_grant(lease->lease);
    const struct gpu *gpu = gpu_at(lease, i);
    if (!gpu)
        return -1;
    int g = (int)(gpu - grant->machine.gpus);
    return lease->shown ? gpuset_rank(lease->shown, g) : grant->ordinals[g];
}

int gpulease_index(const struct gpulease *lease, int i)
{
    const struct gpu *gpu = gpu_at(lease, i);
    return gpu ? gpu->index : -1;
}

const char *gpulease_uuid(const struct gpulease *lease, int i)
{
    const struct gpu *gpu = gpu_at(lease, i);
    return gpu ? gpu->uuid : NULL;
}

int64_t gpulease_vram_bytes(const struct gpulease *lease, int i)
{
    const struct gpu *gpu = gpu_at(lease, i);
    return gpu ? terms_promise(&lease_grant(lease->lease)->terms, gpu) : -1;
}

const char *gpulease_variable(const struct gpulease *lease, int i)
{
    return i >= 0 && i < lease->variables.count ? lease->variables.items[i] : NULL;
}

int64_t gpulease_lingering_bytes(struct gpulease *lease)
{
    if (lease_state(lease->lease) != LEASE_HELD ||
        !cuda_has_started(&(struct machine){0}, NULL, NULL))
        return 0;
    handle_lock_all();
    int64_t bytes = lease_measure(lease->lease, 0).bytes;
    handle_unlock_all();
    return bytes > IDLE_CONTEXT_BYTES ? bytes : 0;
}
