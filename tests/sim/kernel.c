#include "kernel.h"
#include "contexts.h"
#include "cuda.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* Offsets are in 32-bit words. */
enum {
    CLIENT,
    PARENT,
    HANDLE,
    CLASS,
    PARAMETERS,
    CONTROL_OBJECT = 1,
    CONTROL_COMMAND,
    CONTROL_SIZE = 6,
    CONTROL_STATUS,
    ALLOC_STATUS = 10,
    MEMORY_SIZE = 8 /* in 64-bit words */
};

enum {
    OPEN_FD = 1000, /* it stands for a descriptor, and is never used as one */
    FIRST_DEVICE = 0x5c000000,
    FIRST_MEMORY = 0x5d000000
};

/* The kernel's side. A device's handle gives its number, and its subdevice's is the next. */

struct block {
    struct block *next;
    uint32_t handle;
    int device;
    long long bytes;
};

static struct block *blocks;
static struct context *contexts[MAX_DEVICES];
static int block_counts[MAX_DEVICES], process_lists;

static int device_of(uint32_t handle)
{
    return (int)(handle - FIRST_DEVICE) / 2;
}

static uint32_t take_memory(uint32_t parent, uint32_t handle, uint64_t *size)
{
    int device = device_of(parent);
    long long bytes = ((long long)*size + 2 * MIB - 1) / (2 * MIB) * (2 * MIB);
    int error = block_counts[device]
                    ? context_grow(machine_get(), contexts[device], bytes)
                    : context_open(machine_get(), device, process_lists, bytes, &contexts[device]);
    /* Like the real one, it leaves the parameters changed even when it fails. */
    *size = error ? 0 : (uint64_t)bytes;
    if (error)
        return error == CUDA_OUT_OF_MEMORY ? STATUS_NO_MEMORY : STATUS_IN_USE;
    struct block *block = malloc(sizeof *block);
    if (!block)
        die("cannot allocate", "out of memory");
    *block = (struct block){blocks, handle, device, bytes};
    blocks = block;
    block_counts[device]++;
    return 0;
}

static void give_back(uint32_t handle, bool is_client)
{
    for (struct block **link = &blocks, *block; (block = *link);) {
        if (!is_client && block->handle != handle) {
            link = &block->next;
            continue;
        }
        if (--block_counts[block->device])
            context_grow(machine_get(), contexts[block->device], -block->bytes);
        else
            context_close(contexts[block->device]);
        *link = block->next;
        free(block);
    }
}

static int kernel_ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    uint32_t *words = va_arg(arguments, uint32_t *), *parameters = NULL;
    va_end(arguments);
    if (fd != OPEN_FD)
        return -1;
    if (_IOC_SIZE(request) >= 32)
        memcpy(&parameters, &words[PARAMETERS], sizeof parameters);
    if (_IOC_NR(request) == 0x2b && words[CLASS] == 0x40 && parameters)
        words[ALLOC_STATUS] =
            take_memory(words[PARENT], words[HANDLE], (uint64_t *)parameters + MEMORY_SIZE);
    if (_IOC_NR(request) == 0x29)
        give_back(words[HANDLE], words[HANDLE] == words[CLIENT]);
    if (_IOC_NR(request) != 0x2a || !parameters)
        return 0;
    int device = device_of(words[CONTROL_OBJECT]);
    if (words[CONTROL_COMMAND] == 0x2080014a)
        device_uuid(machine_get(), device / PARTS * PARTS, (char *)&parameters[3]);
    if (words[CONTROL_COMMAND] == 0x20801303)
        parameters[2] = (uint32_t)(contexts_free_bytes(machine_get(), device) / 1024);
    return 0;
}

/* libcuda's side. This pointer is its import of ioctl, which a hook can find and replace. */

static int (*volatile imported_ioctl)(int fd, unsigned long request, ...) = ioctl;
static uint32_t client = 0xc1d00000, next_memory = FIRST_MEMORY;
static int control_fd = -1;

__attribute__((constructor)) static void connect_kernel(void)
{
    imported_ioctl = kernel_ioctl;
}

static void call(int number, uint32_t *words, size_t size, void *parameters)
{
    if (parameters)
        memcpy(&words[PARAMETERS], &parameters, sizeof parameters);
    imported_ioctl(control_fd, _IOC(_IOC_READ | _IOC_WRITE, 'F', number, size), words);
}

static uint32_t allocate(uint32_t parent, uint32_t handle, uint32_t class, void *parameters)
{
    uint32_t words[12] = {client, parent, handle, class};
    call(0x2b, words, sizeof words, parameters);
    return words[ALLOC_STATUS];
}

void kernel_open_client(int lists)
{
    process_lists = lists;
    control_fd = OPEN_FD;
    allocate(0, ++client, 0x41, NULL);
}

void kernel_close_client(void)
{
    kernel_free(client);
    control_fd = -1;
}

struct device_handles kernel_open_device(int device)
{
    struct device_handles handles = {FIRST_DEVICE + 2 * (uint32_t)device,
                                     FIRST_DEVICE + 2 * (uint32_t)device + 1};
    allocate(client, handles.device, 0x80, NULL);
    allocate(handles.device, handles.subdevice, 0x2080, NULL);
    return handles;
}

uint32_t kernel_allocate(struct device_handles device, long long bytes, uint32_t *handle)
{
    uint64_t parameters[16] = {[MEMORY_SIZE] = (uint64_t)bytes};
    *handle = next_memory++;
    return allocate(device.device, *handle, 0x40, parameters);
}

void kernel_free(uint32_t handle)
{
    call(0x29, (uint32_t[]){client, client, handle, 0}, 16, NULL);
}

long long kernel_free_bytes(struct device_handles device)
{
    uint32_t info[257] = {1, 0x16, UINT32_MAX};
    call(0x2a, (uint32_t[8]){client, device.subdevice, 0x20801303, [CONTROL_SIZE] = sizeof info},
         32, info);
    return info[2] == UINT32_MAX ? -1 : info[2] * 1024LL;
}

void kernel_export(uint32_t handle)
{
    call(0x35, (uint32_t[6]){client, handle}, 24, NULL);
}

void kernel_import(void)
{
    call(0x34, (uint32_t[7]){client}, 28, NULL);
}

void kernel_manage(void)
{
    /* UVM_DISABLE_READ_DUPLICATION, whose number has neither a type nor a size. */
    imported_ioctl(control_fd, 45, (uint32_t[6]){0});
}
