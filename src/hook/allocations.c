#include "hook/allocations.h"

#include "hook/budget.h"
#include "hook/gate.h"
#include "hook/imports.h"
#include "hook/restoring.h"
#include "lease/hook_setup.h"

#include <pthread.h>

#define PAGE_BYTES (2 * MIB)
#define LARGEST_BYTES (UINT64_C(1) << 50)
#define BUCKETS 4096

/* A device, a subdevice or a block of memory. */
struct object {
    struct object *next;
    uint32_t client, handle, parent;
    int64_t bytes; /* 0 unless it is memory */
    int gpu;       /* as budget_find_gpu gives it */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct object *buckets[BUCKETS];
static ioctl_function *next_ioctl = (ioctl_function *)(void *)ioctl;
static pid_t owner;

static struct object **find(uint32_t client, uint32_t handle)
{
    struct object **link = &buckets[handle % BUCKETS];
    while (*link && ((*link)->client != client || (*link)->handle != handle))
        link = &(*link)->next;
    return link;
}

static void forget(struct object **link)
{
    auto_free struct object *object = *link;
    *link = object->next;
    budget_add(object->gpu, -object->bytes);
}

/* Takes over the charge for the object's memory. */
static void remember(struct object object)
{
    pthread_mutex_lock(&mutex);
    struct object **link = find(object.client, object.handle), *copy = malloc(sizeof object);
    if (*link)
        forget(link);
    if (copy) {
        object.next = *link;
        *link = memcpy(copy, &object, sizeof object);
    } else {
        budget_add(object.gpu, -object.bytes);
    }
    pthread_mutex_unlock(&mutex);
}

static int gpu_of(uint32_t client, uint32_t handle)
{
    pthread_mutex_lock(&mutex);
    const struct object *object = *find(client, handle);
    int gpu = object ? object->gpu : UNKNOWN;
    pthread_mutex_unlock(&mutex);
    return gpu;
}

/* Memory is allocated from a device, and only the device's subdevice can say which GPU that is. */
static void identify_device(const struct call *call, const struct rm_alloc *subdevice)
{
    struct rm_uuid uuid = {0};
    struct rm_control control = {subdevice->client, subdevice->handle, RM_GET_UUID,
                                 .parameters = &uuid, .size = sizeof uuid};
    call->kernel(call->fd, _IOWR(RM_TYPE, RM_CONTROL, control), &control);
    uuid.text[sizeof uuid.text - 1] = '\0';
    int gpu = budget_find_gpu(uuid.text);
    if (gpu != UNKNOWN)
        gate_note_handles(
            (struct rm_handles){call->fd, subdevice->client, subdevice->parent, subdevice->handle});
    remember((struct object){.client = subdevice->client,
                             .handle = subdevice->parent,
                             .parent = subdevice->client,
                             .gpu = gpu});
    remember((struct object){.client = subdevice->client,
                             .handle = subdevice->handle,
                             .parent = subdevice->parent,
                             .gpu = gpu});
}

static int allocate_memory(const struct call *call, struct rm_alloc *alloc, uint32_t *status,
                           int gpu)
{
    const struct rm_memory *memory = alloc->parameters;
    int64_t bytes = roundup((int64_t)MIN(memory->bytes, LARGEST_BYTES), PAGE_BYTES);
    /* What is restored was within the limit when it was saved. */
    if (restoring_is_on()) {
        budget_add(gpu, bytes);
    } else if (!budget_charge(gpu, bytes)) {
        *status = RM_NO_MEMORY;
        return 0;
    }
    int result = restoring_call(call, alloc, status,
                                (struct parameters){alloc->parameters, sizeof *memory}, bytes),
        cause = errno;
    int64_t given_bytes =
        result == 0 && *status == 0 ? (int64_t)MIN(memory->bytes, LARGEST_BYTES) : 0;
    budget_add(gpu, given_bytes - bytes);
    if (given_bytes) {
        remember(
            (struct object){NULL, alloc->client, alloc->handle, alloc->parent, given_bytes, gpu});
        budget_note_peak(gpu);
    }
    errno = cause;
    return result;
}

static int allocate(const struct call *call, struct rm_alloc *alloc)
{
    bool is_short = _IOC_SIZE(call->request) == RM_SHORT_ALLOC_SIZE;
    uint32_t *status = is_short ? &alloc->short_status : &alloc->status;
    int gpu = alloc->class == RM_VIDEO_MEMORY && alloc->parameters
                  ? gpu_of(alloc->client, alloc->parent)
                  : UNKNOWN;
    if (gpu != UNKNOWN)
        return allocate_memory(call, alloc, status, gpu);
    int result = restoring_call(
        call, alloc, status,
        (struct parameters){alloc->parameters, is_short ? alloc->short_size : alloc->size}, 0);
    if (result == 0 && *status == 0 && alloc->class == RM_SUBDEVICE)
        identify_device(call, alloc);
    return result;
}

/* Freeing a client or a device frees all that it has. */
static void forget_with_children(uint32_t client, uint32_t handle)
{
    struct object **link = find(client, handle);
    bool has_children = handle == client || (*link && !(*link)->bytes);
    if (*link)
        forget(link);
    for (int i = 0; i < BUCKETS && has_children; i++) {
        for (link = &buckets[i]; *link;) {
            if ((*link)->client == client && (handle == client || (*link)->parent == handle))
                forget(link);
            else
                link = &(*link)->next;
        }
    }
}

static int release(const struct call *call, struct rm_free *freed)
{
    /* Under the mutex, or another thread could be given the same handle before it is forgotten. */
    pthread_mutex_lock(&mutex);
    int result = call->kernel(call->fd, call->request, freed), cause = errno;
    if (result == 0 && freed->status == 0)
        forget_with_children(freed->client, freed->handle);
    pthread_mutex_unlock(&mutex);
    errno = cause;
    return result;
}

/* Frameworks size their caches by the free memory, so that must be what is left of the share. */
static int control(const struct call *call, struct rm_control *query)
{
    uint32_t command = query->command;
    if (command == RM_EXPORT_OBJECT || command == RM_IMPORT_OBJECT ||
        command == RM_EXPORT_OBJECTS || command == RM_IMPORT_OBJECTS)
        budget_flag(USAGE_SHARES_MEMORY);
    int result = restoring_call(call, query, &query->status,
                                (struct parameters){query->parameters, query->size}, 0);
    if (result == 0 && !query->status && command == RM_GET_MEMORY_INFO)
        restoring_note_info_size(query->size);
    struct rm_memory_info *info = query->parameters;
    if (result != 0 || query->status || command != RM_GET_MEMORY_INFO || restoring_is_on() ||
        !info || query->size < sizeof *info)
        return result;
    int64_t left_kib = budget_left(gpu_of(query->client, query->handle)) / 1024;
    for (size_t i = 0; i < MIN(info->count, (query->size - sizeof *info) / sizeof *info->items);
         i++)
        if (info->items[i].index == RM_FREE_MEMORY_INDEX)
            info->items[i].kib = (uint32_t)MIN(info->items[i].kib, left_kib);
    return result;
}

int allocations_handle(ioctl_function *kernel, int fd, unsigned long request, void *argument)
{
    struct call call = {kernel, fd, request};
    size_t size = _IOC_SIZE(request);
    int number = _IOC_TYPE(request) == RM_TYPE && argument ? (int)_IOC_NR(request) : 0;
    if (number == RM_ALLOC && (size == sizeof(struct rm_alloc) || size == RM_SHORT_ALLOC_SIZE))
        return allocate(&call, argument);
    if (number == RM_FREE && size == sizeof(struct rm_free))
        return release(&call, argument);
    if (number == RM_CONTROL && size == sizeof(struct rm_control))
        return gate_pass(&call, argument, control);
    if (number == RM_ALLOC || number == RM_HEAP_CONTROL)
        budget_flag(USAGE_UNCOUNTED);
    if (number == RM_SHARE || number == RM_DUP_OBJECT)
        budget_flag(USAGE_SHARES_MEMORY);
    if (request == UVM_DISABLE_READ_DUPLICATION)
        budget_flag(USAGE_MANAGED_MEMORY);
    return kernel(fd, request, argument);
}

static int hooked_ioctl(int fd, unsigned long request, void *argument)
{
    budget_mend();
    /* A forked child shares the parent's slots, and may have inherited the mutex locked. */
    return getpid() == owner ? allocations_handle(next_ioctl, fd, request, argument)
                             : next_ioctl(fd, request, argument);
}

bool allocations_watch(void)
{
    int version = libcuda_version();
    owner = getpid();
    return version >= OLDEST_KNOWN_CUDA && version <= NEWEST_KNOWN_CUDA &&
           imports_replace("ioctl", hooked_ioctl, &next_ioctl);
}
