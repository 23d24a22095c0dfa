/* The calls that libcuda makes to the resource manager (RM) in NVIDIA's kernel module, as far as
 * the hook reads them. The names in comments are those of NVIDIA's open kernel modules. NVIDIA does
 * not promise these layouts: docs/drivers.md says for which drivers they have been checked. */
#pragma once

#include "base/base.h"

#include <sys/ioctl.h>

/* As cuDriverGetVersion gives them: the branches from 535 to 595. */
#define OLDEST_KNOWN_CUDA 12020
#define NEWEST_KNOWN_CUDA 13020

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
};

/* NVOS64_PARAMETERS. The shorter NVOS21_PARAMETERS has its status in place of `short_status`. */
struct rm_alloc {
    uint32_t client, parent, handle, class;
    void *parameters;
    uint32_t unused, short_status, more_unused[2], status;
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
