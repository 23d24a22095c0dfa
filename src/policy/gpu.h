/* GPUs, and sets of them. A GPU has several numbers; inside gpulease it goes by its position in
 * a struct machine, and between processes by its UUID. */
#pragma once

#include "base/text.h"

#define MAX_GPUS 64 /* MIG instances included */
#define MAX_CPUS 1024
#define UUID_SIZE 48

typedef uint64_t gpuset; /* a bit for each position */

// NOLINTBEGIN(bugprone-macro-parentheses): g is a name
#define for_each_gpu(g, set)                                                         \
    for (int g = 0, g##_once = 1; g##_once; g##_once = 0)                            \
        for (gpuset g##_rest = (set); g##_rest && ((g) = gpuset_first(g##_rest), 1); \
             g##_rest &= g##_rest - 1)
// NOLINTEND(bugprone-macro-parentheses)

static inline gpuset gpuset_of(int g)
{
    return UINT64_C(1) << g;
}

/* The first `count` positions. */
static inline gpuset gpuset_up_to(int count)
{
    return count ? ~UINT64_C(0) >> (MAX_GPUS - count) : 0;
}

static inline bool gpuset_has(gpuset set, int g)
{
    return set >> g & 1;
}

static inline int gpuset_count(gpuset set)
{
    return __builtin_popcountll(set);
}

static inline int gpuset_first(gpuset set)
{
    return __builtin_ctzll(set);
}

/* How many of the set come before g: its CUDA ordinal in a process that is shown just that set. */
static inline int gpuset_rank(gpuset set, int g)
{
    return gpuset_count(set & (gpuset_of(g) - 1));
}

/* How two GPUs are joined, worst first. LINK_BOARD + n stands for n NVLinks. */
enum link {
    LINK_UNKNOWN,
    LINK_SYS,
    LINK_NODE,
    LINK_PHB,
    LINK_PXB,
    LINK_PIX,
    LINK_BOARD
};

enum gpu_mode {
    MODE_DEFAULT,
    MODE_PROHIBITED,
    MODE_EXCLUSIVE
};

/* Why a GPU is not given out. */
enum gpu_fault {
    FAULT_NONE,
    FAULT_SILENT, /* its calls have not returned */
    FAULT_ECC,
    FAULT_REMAPPING,
    FAULT_NO_INSTANCES, /* it is in MIG mode */
};

/* A whole GPU or a MIG instance. Any number may be UNKNOWN. */
struct gpu {
    char uuid[UUID_SIZE]; /* "" if it has not answered */
    char name[96];
    char pci[24];
    int32_t index;     /* NVML's; UNKNOWN for a GPU that only another container sees */
    int32_t mig_index; /* UNKNOWN for a whole GPU */
    int32_t minor;
    int32_t numa_node;
    int32_t capability; /* 100 * major + minor */
    int32_t cores;
    uint8_t links[MAX_GPUS];      /* enum link, to each position */
    uint64_t cpus[MAX_CPUS / 64]; /* the nearest; none if unknown */

    int32_t error; /* the driver's code; 0 if it works */
    int32_t fault;
    int32_t mode;
    int32_t utilization; /* percent */
    int32_t unified;     /* its memory is the host's */
    int16_t
        keeps_memory; /* its platform leaves memory in use with no process: WSL, or a NUMA node */
    int16_t drained_by_index; /* it was drained while its UUID could not be read */
    gpuset siblings;          /* the other compute instances that share its memory */
    int64_t total_bytes;
    int64_t usable_bytes; /* less the driver's reserve */
    int64_t used_bytes;   /* of the usable */
};

struct machine {
    int count;
    struct gpu *gpus;
};

/* Comma-separated. */
#define UUID_LIST_SIZE (MAX_GPUS * UUID_SIZE)
void machine_uuids(const struct machine *machine, gpuset gpus, char list[UUID_LIST_SIZE]);

/* A GPU of which nothing is known yet. */
void gpu_init(struct gpu *gpu);

struct word gpu_number(const struct gpu *gpu); /* "3", or "3:1" for a MIG instance */
struct word link_text(int link);               /* as `nvidia-smi topo -m` */

/* For a GPU that has a fault: the words that follow "GPU 3", and what to do about it. */
const char *gpu_fault_text(const struct gpu *gpu);
const char *gpu_fault_remedy(const struct gpu *gpu);

/* Whether `prefix` starts the GPU's UUID, as CUDA compares them. */
bool gpu_has_uuid_prefix(const struct gpu *gpu, const char *prefix, size_t length);

int machine_find(const struct machine *machine, const char *uuid); /* the position, or -1 */

/* The GPUs that draw on the same memory as g, with g itself. */
static inline gpuset machine_memory_group(const struct machine *machine, int g)
{
    return machine->gpus[g].siblings | gpuset_of(g);
}

gpuset machine_silent(const struct machine *machine);

/* The GPUs that this process can open, and that answer, are sound and allow contexts. */
gpuset machine_working(const struct machine *machine);

/* Reads a list of indices, ranges, UUIDs or their prefixes, and PCI addresses. An entry that
 * matches no GPU, or several where it should match one, is an error unless `absent_ok`. */
int machine_select(const struct machine *machine, const char *what, const char *list,
                   bool absent_ok, gpuset *set, struct gpulease_error *error);

struct word gpuset_text(const struct machine *machine, gpuset set); /* "0-2,5" */
