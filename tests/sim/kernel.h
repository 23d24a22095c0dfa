/* The stand-in's kernel module, which libcuda reaches by ioctl, in the real one's layouts. */
#pragma once

#include "machine.h"

enum {
    STATUS_NO_MEMORY = 0x51,
    STATUS_IN_USE = 0x63
};

/* What libcuda has open of one device. */
struct device_handles {
    uint32_t device, subdevice;
};

/* `lists` are those in which the process is to appear. */
void kernel_open_client(int lists);
void kernel_close_client(void);
struct device_handles kernel_open_device(int device);

/* Returns a status. The first memory on a device is the process's context there. */
uint32_t kernel_allocate(struct device_handles device, long long bytes, uint32_t *handle);
void kernel_free(uint32_t handle);
long long kernel_free_bytes(struct device_handles device); /* -1 if the call fails */

/* What libcuda sends when memory is exported to another process, imported, or managed. */
void kernel_export(uint32_t handle);
void kernel_import(void);
void kernel_manage(void);
