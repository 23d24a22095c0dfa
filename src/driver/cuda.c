#include "driver/cuda.h"

#include "base/clock.h"
#include "base/hash.h"
#include "driver/libcuda.h"
#include "os/channel.h"
#include "os/child.h"

#include <dlfcn.h>
#include <link.h>

static __thread bool is_starting;

void cuda_set_starting(bool starting)
{
    is_starting = starting;
}

bool cuda_is_starting(void)
{
    return is_starting;
}

static int find_uuid(const struct machine *machine, const unsigned char *bytes)
{
    struct word uuid = {""};
    for (int i = 0; i < 16; i++)
        text_append(uuid.text, sizeof uuid.text, "%s%02x",
                    i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
    for (int g = 0; g < machine->count; g++)
        if (machine->gpus[g].uuid[0] && strcmp(machine->gpus[g].uuid + 4, uuid.text) == 0)
            return g;
    return -1;
}

/* An ordinal whose GPU NVML does not know keeps its place, as -1. */
static struct order order_of(const struct machine *machine, const struct cuda_listing *listing)
{
    struct order order = {.count = listing->count};
    for (int i = 0; i < listing->count; i++)
        order.gpus[i] = (int8_t)find_uuid(machine, listing->uuids[i]);
    return order;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

/* dlopen searches the disk even with RTLD_NOLOAD, so it is asked again only after another load. */
static bool find_loaded(struct libcuda *cuda)
{
    static __thread unsigned long long loads_when_absent;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads != loads_when_absent && libcuda_load(cuda, RTLD_NOLOAD))
        return true;
    loads_when_absent = loads;
    return false;
}

bool cuda_has_started(const struct machine *machine, struct order *order, gpuset *contexts)
{
    struct libcuda cuda;
    if (is_starting || !find_loaded(&cuda))
        return false;
    struct cuda_listing listing = {0};
    libcuda_list(&cuda, &listing);
    if (listing.result == CUDA_NOT_INITIALIZED)
        return false;
    struct order seen = order_of(machine, &listing);
    if (order)
        *order = seen;
    for (int i = 0; i < seen.count && contexts; i++)
        *contexts |= listing.has_context[i] && seen.gpus[i] >= 0 ? gpuset_of(seen.gpus[i]) : 0;
    return true;
}

/* The library may be linked statically or copied alone, and so has no folder for a helper. */
EMBED_PROGRAM(cuda_lister, CUDA_LISTER);

static int ask_child(const char *visible, int64_t timeout_ns, struct cuda_listing *listing,
                     struct gpulease_error *error)
{
    auto_variables struct variables variables = {0};
    variables_set(&variables, "CUDA_VISIBLE_DEVICES", visible);
    variables_set(&variables, "CUDA_INJECTION64_PATH", NULL);
    auto_close int near = -1, far = -1;
    pid_t pid;
    if (!channel_pair(&near, &far) ||
        child_start_embedded(cuda_lister, cuda_lister_end,
                             (struct child_options){.argv = (char *[]){"gpu-probe", NULL},
                                                    .variables = &variables,
                                                    .stdio = (int[]){far, far, far}},
                             &pid) != CHILD_STARTED)
        return fail(error, GPULEASE_SYSTEM, "cannot start a process to load " LIBCUDA ": %m");
    close_fd(&far);
    bool answered =
        channel_receive(near, listing, sizeof *listing, NULL, now_ns() + timeout_ns) == CHANNEL_OK;
    child_kill(pid, SECOND);
    if (!answered)
        return fail(error, GPULEASE_DRIVER, LIBCUDA " does not answer");
    if (listing->result == CUDA_ABSENT)
        return fail(error, GPULEASE_DRIVER, LIBCUDA " cannot be loaded");
    if (listing->result && listing->result != CUDA_NO_DEVICE &&
        listing->result != CUDA_INVALID_DEVICE)
        return fail(error, GPULEASE_DRIVER, LIBCUDA " gives error %d", listing->result);
    return 0;
}

int cuda_ask_order(const struct machine *machine, const char *visible, int64_t timeout_ns,
                   struct order *order, struct gpulease_error *error)
{
    static __thread struct {
        uint64_t question;
        struct order order;
    } last;
    uint64_t question = hash_text(hash_text(0, visible), getenv("CUDA_DEVICE_ORDER"));
    for (int g = 0; g < machine->count; g++)
        question = hash_text(question, machine->gpus[g].uuid);
    if (question != last.question) {
        struct cuda_listing listing;
        int result = ask_child(visible, timeout_ns, &listing, error);
        if (result < 0)
            return result;
        last.question = question;
        last.order = order_of(machine, &listing);
    }
    *order = last.order;
    return 0;
}
