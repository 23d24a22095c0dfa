/* The calls that libcuda makes to the resource manager (RM) in NVIDIA's kernel module, as far as
 * the hook reads them. The names in comments are those of NVIDIA's open kernel modules. NVIDIA does
 * not promise these layouts: docs/drivers.md says for which drivers they have been checked. */
#pragma once

#include "base/base.h"

#include <sys/ioctl.h>

#define RM_TYPE 'F'
#define RM_NO_MEMORY 0x51

enum rm_call {
    RM_FREE = 0x29,
    RM_CONTROL = 0x2a,
    RM_ALLOC = 0x2b,
    RM_DUP_OBJECT = 0x34, /* imports another process's memory */
    RM_SHARE = 0x35,      /* exports memory */
    RM_HEAP_CONTROL = 0x4a,
};

enum rm_class {
    RM_VIDEO_MEMORY = 0x40, /* NV01_MEMORY_LOCAL_USER */
    RM_SUBDEVICE = 0x2080,  /* NV20_SUBDEVICE_0 */
};

enum rm_command {
    RM_GET_UUID = 0x2080014a,        /* NV2080_CTRL_CMD_GPU_GET_GID_INFO */
    RM_GET_MEMORY_INFO = 0x20801303, /* NV2080_CTRL_CMD_FB_GET_INFO_V2 */
    /* NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD and the like, by which memory is shared. */
    RM_EXPORT_OBJECT = 0x3d05,
    RM_IMPORT_OBJECT = 0x3d06,
    RM_EXPORT_OBJECTS = 0x3d0b,
    RM_IMPORT_OBJECTS = 0x3d0c,
};

/* A call to the module for managed memory, which libcuda makes for each such allocation. */
#define UVM_DISABLE_READ_DUPLICATION 45

/* NVOS64_PARAMETERS. The shorter NVOS21_PARAMETERS has its status in place of `short_status`. */
struct rm_alloc {
    uint32_t client, parent, handle, class;
    void *parameters;
    uint32_t short_size, short_status, size, flags, status;
};
#define RM_SHORT_ALLOC_SIZE 32

/* The start of NV_MEMORY_ALLOCATION_PARAMS. The kernel rounds `bytes` up. */
struct rm_memory {
    uint64_t unused[8];
    uint64_t bytes;
    uint64_t more_unused[4];
};

/* NVOS00_PARAMETERS */
struct rm_free {
    uint32_t client, parent, handle, status;
};

/* NVOS54_PARAMETERS */
struct rm_control {
    uint32_t client, handle, command, flags;
    void *parameters;
    uint32_t size, status;
};

/* NV2080_CTRL_GPU_GET_GID_INFO_PARAMS */
struct rm_uuid {
    uint32_t index, flags, length;
    char text[256];
};

/* NV2080_CTRL_FB_GET_INFO_V2_PARAMS, whose length varies with the driver. */
struct rm_memory_info {
    uint32_t count;
    struct {
        uint32_t index, kib;
    } items[];
};
#define RM_FREE_MEMORY_INDEX 0x16

typedef int ioctl_function(int fd, unsigned long request, void *argument);

/* A call on its way to the kernel. */
struct call {
    ioctl_function *kernel;
    int fd;
    unsigned long request;
};

/* What a process has open of one GPU. */
struct rm_handles {
    int fd;
    uint32_t client, device, subdevice;
};
